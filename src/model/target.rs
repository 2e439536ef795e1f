use std::fmt;

use http::{HeaderMap, HeaderName, Uri};
use serde_json::Value;
use wildmatch::WildMatch;

use super::request::secrets;
use crate::{base::setting::ConfigError, wire::request::Profile};

/// Where a [`fallback`](crate::policy::fallback) goes. A string converts to a model.
#[derive(Clone)]
pub struct Target {
    pub(crate) model: Option<String>,
    pub(crate) endpoint: Option<Uri>,
    pub(crate) headers: HeaderMap,
    pub(crate) omitted: Vec<String>,
    pub(crate) set: Vec<(String, Value)>,
    /// The models that it stands in for, if not all.
    pub(crate) requested: Option<WildMatch>,
    /// The variable that its key came from.
    pub(crate) key_name: Option<String>,
}

impl Target {
    /// The call's original model and endpoint. With a key, it is one of a pool:
    /// `Target::original().bearer_auth(key)?`.
    pub fn original() -> Self {
        Self {
            model: None,
            endpoint: None,
            headers: HeaderMap::new(),
            omitted: Vec::new(),
            set: Vec::new(),
            requested: None,
            key_name: None,
        }
    }

    /// Another model at the call's original endpoint.
    pub fn model(name: impl Into<String>) -> Self {
        Self::original().with_model(name)
    }

    /// Another endpoint: a whole URL, a base URL such as `https://host/api/v1`, or an origin, as
    /// [`set_endpoint`](crate::ModelRequest::set_endpoint) takes them.
    ///
    /// Another origin gets none of the request's credentials, so give it its own.
    ///
    /// # Errors
    ///
    /// If `url` is not an absolute `http` or `https` URL.
    pub fn endpoint(url: impl AsRef<str>) -> Result<Self, ConfigError> {
        let endpoint = url
            .as_ref()
            .parse::<Uri>()
            .ok()
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        // The URL may hold a key, so the error leaves it out.
        let invalid =
            || ConfigError::new("a fallback's `url` must be an absolute http or https URL");
        Ok(Self { endpoint: Some(endpoint.ok_or_else(invalid)?), ..Self::original() })
    }

    /// Asks for this model there, in place of the call's original one.
    pub fn with_model(mut self, name: impl Into<String>) -> Self {
        self.model = Some(name.into());
        self
    }

    /// Serves only requests for a model that matches `pattern`, in which `*` is any text.
    ///
    /// Without it, a target serves every model, but changes the model only of a request for text.
    ///
    /// ```
    /// # use tower_retry_hook::policy::Target;
    /// let big = Target::model("claude-sonnet-4-5").for_model("claude-opus-*");
    /// ```
    pub fn for_model(mut self, pattern: impl AsRef<str>) -> Self {
        self.requested = Some(WildMatch::new(pattern.as_ref()));
        self
    }

    /// Sends `Authorization: Bearer` there, in place of the request's own credentials and of the
    /// headers that name its account.
    ///
    /// # Errors
    ///
    /// If the key cannot stand in a header.
    pub fn bearer_auth(self, key: impl AsRef<str>) -> Result<Self, ConfigError> {
        self.with_header("authorization", format!("Bearer {}", key.as_ref().trim()))
    }

    /// Sends this header there, and nowhere else. A key replaces the request's own, as with
    /// [`bearer_auth`](Self::bearer_auth).
    ///
    /// # Errors
    ///
    /// If it is not a valid header.
    pub fn with_header(mut self, name: &str, value: impl AsRef<str>) -> Result<Self, ConfigError> {
        let (name, mut value) = secrets::parse_header(name, value.as_ref())
            .map_err(|_| ConfigError::new(format!("a fallback's header {name:?} is not valid")))?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(self)
    }

    /// Leaves a field of the body out, there alone. Dots lead inwards, as in `generationConfig.topK`.
    pub fn omit(mut self, field: impl Into<String>) -> Self {
        self.omitted.push(field.into());
        self
    }

    /// Sets a field of the body, there alone. An object is merged into one that is there, unless
    /// you [`omit`](Self::omit) that too.
    ///
    /// ```
    /// # use tower_retry_hook::policy::Target;
    /// let strict = Target::model("reasoner").omit("top_k").set("temperature", 1);
    /// ```
    pub fn set(mut self, field: impl Into<String>, value: impl Into<Value>) -> Self {
        self.set.push((field.into(), value.into()));
        self
    }

    pub(crate) fn serves(&self, model: Option<&str>) -> bool {
        self.requested.as_ref().is_none_or(|pattern| pattern.matches(model.unwrap_or_default()))
    }

    /// The model that it asks for in place of a request's own, if any.
    pub(crate) fn model_for(&self, request: &Profile) -> Option<&str> {
        self.model.as_deref().filter(|_| request.makes_text || self.requested.is_some())
    }

    /// `bytes` with this target's key redacted, or `None` if they do not contain it. The caller must
    /// not learn that key from an error.
    pub(crate) fn without_its_key(&self, bytes: &[u8]) -> Option<String> {
        let text = String::from_utf8_lossy(bytes);
        let hidden = secrets::hide(&text, self.endpoint.as_ref(), &self.headers);
        (hidden != text).then(|| hidden.replace('\0', secrets::REDACTED))
    }

    pub(crate) fn has_key(&self) -> bool {
        let in_query = self.endpoint.iter().flat_map(secrets::parameters).map(|(name, _)| name);
        self.headers.keys().map(HeaderName::as_str).chain(in_query).any(secrets::is_credential)
    }

    /// Whether `other` names the same model, endpoint, headers and fields.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (&self.model, &self.endpoint, &self.headers, &self.omitted, &self.set)
            == (&other.model, &other.endpoint, &other.headers, &other.omitted, &other.set)
    }
}

impl From<&str> for Target {
    fn from(model: &str) -> Self {
        Self::model(model)
    }
}

impl From<String> for Target {
    fn from(model: String) -> Self {
        Self::model(model)
    }
}

/// The model and the host, and never a credential.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = [self.model.as_deref(), self.endpoint.as_ref().and_then(Uri::host)];
        match names {
            [None, None] if self.has_key() => {
                f.write_str(self.key_name.as_deref().unwrap_or("another key"))
            }
            [None, None] => f.write_str("the original target"),
            _ => f.write_str(&names.into_iter().flatten().collect::<Vec<_>>().join(" at ")),
        }
    }
}

debug_as!(Target, name = to_string());
