//! Keeps web pages from spending the keys that the gateway holds.
//!
//! A page's request names its site in `Origin`. If the page has pointed its own name at this machine
//! instead, that name is in `Host`.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, Uri, header};

#[derive(Clone)]
pub struct Callers {
    /// Host names that are allowed in addition to the local ones.
    pub allowed: Vec<String>,
    /// The upstreams' host names. A client that signs its requests sends one of them as `Host`.
    pub upstream_hosts: Vec<String>,
}

impl Callers {
    /// Why a request that came to `address` is refused, if it is.
    pub fn check(&self, headers: &HeaderMap, address: SocketAddr) -> Result<(), String> {
        let host_in = |name| {
            let uri = Uri::try_from(headers.get(name)?.as_bytes()).unwrap_or_default();
            Some(uri.host().unwrap_or("null").to_ascii_lowercase())
        };
        let is_in =
            |hosts: &[String], host: &str| hosts.iter().any(|one| one.eq_ignore_ascii_case(host));
        let is_foreign = |host: &String| !is_local(host) && !is_in(&self.allowed, host);
        let origin = host_in(header::ORIGIN).filter(is_foreign);
        // `Host` is checked only on loopback. On other addresses we cannot know the gateway's own
        // names.
        let host = host_in(header::HOST).filter(|host| {
            address.ip().is_loopback()
                && is_foreign(host)
                && ip(host).is_none()
                && !is_in(&self.upstream_hosts, host)
        });
        match origin.or(host) {
            Some(host) => Err(format!(
                "the request names {host}, and may be a web page's: to allow it, add --allow-host {host}"
            )),
            None => Ok(()),
        }
    }
}

pub fn is_local(host: &str) -> bool {
    matches!(host, "localhost" | "host.docker.internal")
        || host.ends_with(".localhost")
        || ip(host).is_some_and(|ip| ip.is_loopback())
}

fn ip(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}
