//! The base URLs that `run` gives its command.

use std::{env, net::SocketAddr};

use http::Uri;

use super::{
    settings::user_and_host,
    vendors::{VENDORS, Vendor},
};

/// One base URL variable and its original value. The command gets the same URL with only the origin
/// replaced, since clients behave differently depending on the path.
#[derive(Clone)]
pub struct Base {
    pub vendor: &'static Vendor,
    pub variable: &'static str,
    pub origin: String,
    /// No variable, file or flag gave the URL, so it is the vendor's usual one.
    pub is_guessed: bool,
    /// The URL's `user:password@`, or nothing.
    user: String,
    rest: String,
}

impl Base {
    /// `in_file` gives the URL that the file has for a vendor.
    pub fn all(in_file: impl Fn(&str) -> Option<String>) -> Result<Vec<Self>, String> {
        let mut bases = Vec::new();
        for vendor in VENDORS {
            let other = variable(vendor.other_variable);
            let is_named_elsewhere =
                vendor.name == "openai" && other.is_some() || overridden(vendor).is_some();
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
        let scheme = scheme.ok_or_else(invalid)?;
        let (user, host) = user_and_host(&url);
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
            // A custom URL that the user set is already in the form that the program expects.
            && (variable(self.variable).is_none() || self.is_the_vendors_own());
        lacks_it.then(|| format!("{}/v1{operation}", self.rest))
    }

    pub fn through(&self, gateway: SocketAddr) -> String {
        format!("http://{}{gateway}{}", self.user, self.rest)
    }
}

/// A variable that names another server for the vendor's SDK, and that our base URL would override.
fn overridden(vendor: &Vendor) -> Option<&'static str> {
    let name = match vendor.name {
        "openai" => "AZURE_OPENAI_ENDPOINT",
        "anthropic" => "ANTHROPIC_PROFILE",
        _ => return None,
    };
    variable(name).and(variable(vendor.variable).is_none().then_some(name))
}

/// Why some base URLs are not set.
pub fn bypassed() -> Vec<String> {
    VENDORS
        .iter()
        .filter_map(|vendor| {
            Some(format!("${} would lose to a ${}", overridden(vendor)?, vendor.variable))
        })
        .collect()
}

/// Blank counts as unset.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}
