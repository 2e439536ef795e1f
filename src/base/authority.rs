//! The two halves of a URL's authority.

use http::Uri;

/// The user name and password, if `uri` has any, and the host with its port.
pub(crate) fn split(uri: &Uri) -> Option<(Option<&str>, &str)> {
    let authority = uri.authority()?.as_str();
    Some(authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host)))
}

pub(crate) fn host_and_port(uri: &Uri) -> Option<&str> {
    split(uri).map(|(_, host)| host)
}
