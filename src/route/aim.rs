//! Addresses a request to a target.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Uri, header::AUTHORIZATION};

use crate::{
    model::{
        ModelRequest, Target,
        request::{address::Moved, secrets},
    },
    wire::{Dialect, EditError},
};

/// A header that a policy changed at a target. A refreshed key replaces the stale one, at the same
/// origin, and no other key.
#[derive(Clone)]
pub(super) struct HeaderEdit {
    at: Uri,
    name: HeaderName,
    old: Option<HeaderValue>,
    new: Option<HeaderValue>,
}

impl HeaderEdit {
    /// What has changed in `request` since it `moved`.
    pub(super) fn since(moved: &Moved, request: &ModelRequest) -> Vec<Self> {
        let before = &moved.aimed.headers;
        let after = request.headers();
        let names = before.keys().chain(after.keys().filter(|name| !before.contains_key(*name)));
        let edits = names.map(|name| Self {
            at: request.uri().clone(),
            name: name.clone(),
            old: before.get(name).cloned(),
            new: after.get(name).cloned(),
        });
        edits.filter(|edit| edit.old != edit.new).collect()
    }

    fn repeat(&self, uri: &Uri, headers: &mut http::HeaderMap) {
        let Self { at, name, old, new } = self;
        let harmless = new.iter().chain(old).all(|value| secrets::is_harmless_header(name, value));
        if (harmless || secrets::origin(at) == secrets::origin(uri))
            && headers.get(name) == old.as_ref()
            && name != http::header::CONTENT_LENGTH
        {
            headers.remove(name);
            headers.extend(new.clone().map(|new| (name.clone(), new)));
        }
    }
}

/// `request` as it would be sent to `target`. It starts from the original address, so that one
/// target's key or fields never reach another, while the policies' edits do.
pub(super) fn aim(
    request: &ModelRequest,
    moved: Option<&Moved>,
    target: &Arc<Target>,
    edits: &[HeaderEdit],
) -> Result<ModelRequest, EditError> {
    let mut home = moved.map_or_else(|| request.address(), |moved| moved.home.clone());
    let first_uri = moved.map_or(&home.uri, |moved| &moved.first_uri).clone();
    let mut request = request.clone();
    request.return_to(&home)?;
    let makes_text = request.profile().makes_text;

    if let Err(signed) = request.check_unsigned() {
        // It may go only where its signature is not needed.
        let is_aws = |host: &str| host.ends_with(".amazonaws.com") || host.ends_with(".api.aws");
        let leaves_aws = target.endpoint.as_ref().is_some_and(|to| {
            secrets::origin(to) != secrets::origin(&home.uri) && !to.host().is_some_and(is_aws)
        });
        if !target.has_key() && !leaves_aws {
            return Err(signed);
        }
        request.headers_mut().remove(AUTHORIZATION);
    }
    if target.has_key() {
        request.remove_account();
    }
    if let Some(endpoint) = &target.endpoint {
        let dialect = Dialect::at(endpoint);
        if dialect.is_some() && ![home.dialect, Dialect::at(&home.uri)].contains(&dialect) {
            return Err(EditError(
                "the endpoint is in another dialect: use its provider's Chat-compatible one",
            ));
        }
        request.set_endpoint(endpoint)?;
    } else if !target.headers.is_empty()
        && secrets::origin(&first_uri) != secrets::origin(&home.uri)
    {
        return Err(EditError("its key is for the origin that an earlier call fell back from"));
    }
    match &target.model {
        Some(model) if makes_text || target.requested.is_some() => request.set_model(model)?,
        Some(_) if target.endpoint.is_none() && !target.has_key() => {
            return Err(EditError("it asks for no text: name its model in the fallback's `for`"));
        }
        _ => {}
    }
    let operation = home.uri.path().rsplit(['/', ':']).next().unwrap_or_default();
    if request.model() != home.model.as_deref() && operation.to_ascii_lowercase().contains("embed")
    {
        return Err(EditError("another model's embeddings would not be comparable"));
    }
    request.headers_mut().extend(target.headers.clone());

    let uri = request.uri().clone();
    for edit in edits {
        edit.repeat(&uri, request.headers_mut());
        edit.repeat(&home.uri, &mut home.headers);
    }
    let moved = Moved { home, first_uri, target: target.clone(), aimed: request.address() };
    request.remember(|memory| memory.moved = Some(Arc::new(moved)));
    Ok(request)
}
