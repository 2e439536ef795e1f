//! The base URLs that `run` gives its command.

use std::{env, net::SocketAddr};

use http::Uri;

use super::vendors::{VENDORS, Vendor};

/// One variable, and the URL that it stood for. All but the origin stays in the command's own value,
/// since clients go by its shape.
#[derive(Clone)]
pub struct Base {
    pub vendor: &'static Vendor,
    pub variable: &'static str,
    pub origin: String,
    /// Nothing named the URL.
    pub is_guessed: bool,
    /// Empty, or with its `@`.
    user: String,
    rest: String,
}

impl Base {
    /// `in_file` gives the URL that the file has for a vendor.
    pub fn all(in_file: impl Fn(&str) -> Option<String>) -> Result<Vec<Self>, String> {
        let mut bases = Vec::new();
        for vendor in VENDORS {
            let other = variable(vendor.other_variable);
            // Ours would outrank these, and send the program where it does not mean to go.
            let is_named_elsewhere = vendor.name == "openai" && other.is_some()
                || vendor.name == "anthropic" && variable("ANTHROPIC_PROFILE").is_some();
            match variable(vendor.variable).or_else(|| in_file(vendor.name)) {
                Some(url) => bases.push(Self::parse(vendor, vendor.variable, &url)?),
                None if is_named_elsewhere => {}
                None => bases.push(Self {
                    is_guessed: true,
                    ..Self::parse(vendor, vendor.variable, vendor.usual_url)?
                }),
            }
            if let Some(url) = other {
                bases.push(Self::parse(vendor, vendor.other_variable, &url)?);
            }
        }
        Ok(bases)
    }

    fn parse(vendor: &'static Vendor, variable: &'static str, url: &str) -> Result<Self, String> {
        let invalid = || format!("${variable} must be an http or https URL");
        let url: Uri = url.trim().parse().map_err(|_| invalid())?;
        let scheme = url.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"));
        let (scheme, authority) = scheme.zip(url.authority()).ok_or_else(invalid)?;
        let authority = authority.as_str();
        let (user, host) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let rest = url.path_and_query().map(|rest| rest.as_str()).filter(|rest| *rest != "/");
        Ok(Self {
            vendor,
            variable,
            origin: format!("{scheme}://{host}"),
            is_guessed: false,
            user: user.into(),
            rest: rest.unwrap_or_default().into(),
        })
    }

    pub fn is_the_vendors_own(&self) -> bool {
        self.vendor.usual_url.strip_prefix(&self.origin).is_some_and(|path| path == self.rest)
    }

    /// `path` with the version that it lacks, if it lacks one. Anthropic's SDKs add `/v1` to their
    /// base URL, while Vercel's and opencode expect it to be in there.
    pub fn with_version(&self, path: &str) -> Option<String> {
        let operation = path.strip_prefix(&self.rest)?;
        let lacks_it = self.vendor.name == "anthropic"
            && !self.rest.trim_end_matches('/').ends_with("/v1")
            && ["/messages", "/files", "/models", "/skills"].iter().any(|o| operation.starts_with(o))
            // A URL that the program has had all along is in the form that it expects.
            && (variable(self.variable).is_none() || self.is_the_vendors_own());
        lacks_it.then(|| format!("{}/v1{operation}", self.rest))
    }

    pub fn through(&self, gateway: SocketAddr) -> String {
        format!("http://{}{gateway}{}", self.user, self.rest)
    }
}

/// Blank counts as unset.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}
