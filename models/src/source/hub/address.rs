//! Web addresses, and which of them may be sent the token.

use oxiri::{Iri, IriRef};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::Uri;

/// Everything but the unreserved characters of RFC 3986.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `text` as one segment of a path.
pub(super) fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Where a redirect from `address` leads. `location` may be absolute or relative.
pub(super) fn resolve(address: &str, location: &str) -> String {
    // Servers leave characters unescaped that the standard does not allow. What cannot be used is
    // refused when it is requested.
    let target =
        Iri::parse_unchecked(address).resolve_unchecked(&IriRef::parse_unchecked(location));
    target.into_inner()
}

/// Whether the scheme, the host and the port are all the same.
pub(super) fn is_same_origin(one: &str, other: &str) -> bool {
    origin(one).is_some_and(|one| Some(one) == origin(other))
}

/// It uses the HTTP client's own parser, so that the two cannot disagree on where a request goes.
fn origin(address: &str) -> Option<(String, String, u16)> {
    let address: Uri = address.parse().ok()?;
    let scheme = address.scheme_str()?.to_ascii_lowercase();
    let usual_port = if scheme == "https" { 443 } else { 80 };
    Some((scheme, address.host()?.to_ascii_lowercase(), address.port_u16().unwrap_or(usual_port)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_stays_on_the_origin_only_if_scheme_host_and_port_all_do() {
        let hub = "https://hub.example/a/b";
        let same = ["/c", "c", "../c?d", "//hub.example/c", "HTTPS://Hub.Example:443/c"];
        let other = [
            "http://hub.example/c",
            "http://hub.example:443/c",
            "https://hub.example:8443/c",
            "https://store.hub.example/c",
            "https://hub.example.store.example/c",
            "https://hub.example@store.example/c",
            "//store.example/c",
            "https://",
        ];
        for location in same.into_iter().chain(other) {
            let target = resolve(hub, location);
            assert_eq!(is_same_origin(hub, &target), same.contains(&location), "{target}");
        }
    }
}
