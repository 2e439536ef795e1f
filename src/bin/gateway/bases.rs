//! The base URLs that `run` gives its command.

use std::{collections::BTreeMap, env, net::SocketAddr};

use http::Uri;

use super::{
    upstreams::UpstreamTable,
    vendors::{VENDORS, Vendor},
};

/// One variable, and the URL that it stood for. All but the origin stays in the command's own value,
/// since clients go by its shape.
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
    pub fn all(tables: &BTreeMap<String, UpstreamTable>) -> Result<Vec<Self>, String> {
        let mut bases = Vec::new();
        for vendor in VENDORS {
            let in_file = tables.get(vendor.name).and_then(|table| table.url.clone());
            let other = variable(vendor.other_variable);
            // Ours would outrank these, and send the program where it does not mean to go.
            let is_named_elsewhere = vendor.name == "openai" && other.is_some()
                || vendor.name == "anthropic" && variable("ANTHROPIC_PROFILE").is_some();
            match variable(vendor.variable).or(in_file) {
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

    pub fn through(&self, gateway: SocketAddr) -> String {
        format!("http://{}{gateway}{}", self.user, self.rest)
    }
}

/// Blank counts as unset.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}
