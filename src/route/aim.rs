//! Makes an attempt's request from the caller's. A target's address, key, fields and repairs are
//! applied here, and nowhere else.

use std::sync::Arc;

use http::header::AUTHORIZATION;

use crate::{
    base::hash,
    model::{
        ModelRequest, Target,
        request::{Memory, secrets},
    },
    wire::{
        Dialect, EditError,
        classify::Refusal,
        edit,
        repair::{Conversation, Permitted, Repairs},
        url,
    },
};

/// How many targets' repairs a request remembers.
const REMEMBERED: usize = 16;

/// Makes `request` go to `target`, or with `None` to its own address. Only its memory changes.
pub(crate) fn choose(request: &mut ModelRequest, target: Option<&Arc<Target>>) {
    if target.is_some() || request.memory().target.is_some() {
        let own = Arc::new((request.uri().clone(), request.profile().model.clone()));
        let memory = request.memory_mut();
        memory.target = target.cloned();
        memory.chosen_for = target.and(Some(own));
    }
}

/// The fallback that was chosen for `request`, unless it has been given another URL or model since.
pub(super) fn chosen(request: &ModelRequest) -> Option<&Arc<Target>> {
    let Memory { target, chosen_for, .. } = request.memory();
    let (uri, model) = chosen_for.as_deref()?;
    target.as_ref().filter(|_| uri == request.uri() && model.as_deref() == request.model())
}

/// `request` as it is sent to the target that it remembers.
pub(crate) fn aim(request: &ModelRequest) -> Result<ModelRequest, EditError> {
    let target = &request.memory().target;
    let mut aimed = request.clone();
    if target.is_none() && request.memory().repairs.is_empty() {
        return Ok(aimed);
    }
    aimed.begin_call();
    // A model layer below must not apply any of this again.
    *aimed.memory_mut() = Memory { target: target.clone(), ..Memory::default() };
    if let Some(target) = target {
        address(&mut aimed, request, target)?;
    }
    if let Some(repairs) = repairs(request)
        && let Some(conversation) = Conversation::new(aimed.body(), aimed.profile())
    {
        aimed.set_body(repairs.apply(&conversation));
    }
    if let Some(target) = target.as_ref().filter(|to| !to.omitted.is_empty() || !to.set.is_empty())
    {
        aimed.set_body(edit::omit_and_set(aimed.body(), &target.omitted, &target.set));
    }
    Ok(aimed)
}

/// Gives `aimed`, a copy of the caller's `request`, the endpoint, model and key of `target`.
fn address(
    aimed: &mut ModelRequest,
    request: &ModelRequest,
    target: &Target,
) -> Result<(), EditError> {
    let home = request.uri();
    let is_of_a_pool = target.endpoint.is_none() && !target.headers.is_empty();
    if is_of_a_pool && request.memory().has_left_its_origin {
        return Err(EditError("its key is for the origin that the request has left"));
    }
    if let Err(signed) = request.check_unsigned() {
        // It may go only where its signature is not needed.
        let is_aws = |host: &str| host.ends_with(".amazonaws.com") || host.ends_with(".api.aws");
        let leaves_aws = target.endpoint.as_ref().is_some_and(|to| {
            secrets::origin(to) != secrets::origin(home) && !to.host().is_some_and(is_aws)
        });
        if !target.has_key() && !leaves_aws {
            return Err(signed);
        }
        aimed.headers_mut().remove(AUTHORIZATION);
    }
    if target.has_key() {
        remove_account(aimed);
    }
    if let Some(endpoint) = &target.endpoint {
        let dialect = Dialect::at(endpoint);
        if dialect.is_some() && ![request.dialect(), Dialect::at(home)].contains(&dialect) {
            return Err(EditError(
                "the endpoint is in another dialect: use its provider's Chat-compatible one",
            ));
        }
        aimed.set_endpoint(endpoint)?;
    }
    if let Some(model) = target.model_for(request.profile()) {
        aimed.set_model(model)?;
    } else if target.model.is_some() && target.endpoint.is_none() && !target.has_key() {
        return Err(EditError("it asks for no text: name its model in the fallback's `for`"));
    }
    let operation = home.path().rsplit(['/', ':']).next().unwrap_or_default();
    if aimed.model() != request.model() && operation.to_ascii_lowercase().contains("embed") {
        return Err(EditError("another model's embeddings would not be comparable"));
    }
    for (origin, name, token) in &request.memory().tokens {
        if secrets::origin(origin) == secrets::origin(aimed.uri()) && !target.has_key() {
            aimed.headers_mut().insert(name, token.clone());
        }
    }
    aimed.headers_mut().extend(target.headers.clone());
    Ok(())
}

/// Removes its credentials, and the headers that name its account.
fn remove_account(request: &mut ModelRequest) {
    request.retain_headers(|name, value| !secrets::is_of_the_account(name, value));
    let uri = request.uri();
    let kept = secrets::parameters(uri).filter(|(name, _)| !secrets::is_credential(name));
    let query = kept.map(|(_, pair)| pair).collect::<Vec<_>>().join("&");
    let mark = if query.is_empty() { "" } else { "?" };
    if let Some(uri) = url::with_target(uri, &[uri.path(), mark, &query].concat()) {
        *request.uri_mut() = uri;
    }
}

/// Adds the next repair for `refusal` to those of the request's target, and describes it.
pub(crate) fn repair(
    request: &mut ModelRequest,
    refusal: &Refusal,
    permitted: Permitted,
) -> Option<String> {
    // A fallback gets no signature of the caller's.
    request.check_unsigned().ok().or(request.memory().target.as_ref().map(drop))?;
    let mut extended = repairs(request).cloned().unwrap_or_default();
    let conversation = Conversation::new(request.body(), request.profile())?;
    let done = extended.extend(refusal, &conversation, permitted)?;
    let target = target_id(request);
    let all = &mut request.memory_mut().repairs;
    all.retain(|(other, _)| *other != target);
    all.insert(0, (target, Arc::new(extended)));
    all.truncate(REMEMBERED);
    Some(done)
}

/// Whether the edit that made `after` of `before` added a repair.
pub(crate) fn was_repaired(before: &ModelRequest, after: &ModelRequest) -> bool {
    let latest = |request: &ModelRequest| Some(Arc::as_ptr(&request.memory().repairs.first()?.1));
    latest(before) != latest(after)
}

/// The repairs for the target that `request` goes to.
fn repairs(request: &ModelRequest) -> Option<&Repairs> {
    let all = &request.memory().repairs;
    let target = (!all.is_empty()).then(|| target_id(request))?;
    all.iter().find(|(other, _)| *other == target).map(|(_, repairs)| &**repairs)
}

/// The caller's own key is left out of the hash, since it may be refreshed.
fn target_id(request: &ModelRequest) -> u64 {
    let target = request.memory().target.as_ref();
    let target = target.map(|to| (&to.model, &to.endpoint, Vec::from_iter(to.headers.values())));
    hash((request.endpoint(), target))
}
