//! Who gets an answer, and what a browser may do with it.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use gpufarm_report::web::metrics;

use super::listener::IsOwner;
use super::{Refusal, Web};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Around every route. Without TLS there is no password, so a page of another site could read the
/// farm by pointing a name of its own at loopback. Its requests would carry that name.
pub async fn shield(State(has_tls): State<bool>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let mut response = if has_tls || host.is_some_and(is_loopback) {
        next.run(request).await
    } else {
        let why =
            "this dashboard has no TLS, so it answers only to localhost and loopback addresses\n";
        (StatusCode::FORBIDDEN, why).into_response()
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// At any port, since a tunnel has one of its own.
fn is_loopback(host: &str) -> bool {
    host.parse().is_ok_and(|authority: Authority| {
        let name = authority.host();
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        !host.contains('@')
            && (name.eq_ignore_ascii_case("localhost")
                || address.is_ok_and(|address| address.to_canonical().is_loopback()))
    })
}

/// Around every route that tells of the farm. It hands them the term's site.
pub async fn admit(State(web): State<Web>, mut request: Request, next: Next) -> Response {
    // A standby cannot check a password, and has nothing to tell but that it is one.
    let Some(dashboard) = web.dashboard() else {
        if request.uri().path() == "/metrics" {
            let kind = [(header::CONTENT_TYPE, metrics::MEDIA_TYPE)];
            return (kind, metrics::of_standby()).into_response();
        }
        let why = "Another coordinator leads, or the database is out of reach. The leader is the one \
                   whose `/readyz` answers 200.";
        return Refusal::unavailable("This coordinator is standing by", why).into_response();
    };
    let is_viewer =
        |(name, password): (String, String)| web.access.admits_password(&name, &password);
    if web.has_tls && !credential(request.headers()).is_some_and(is_viewer) {
        let why = "Give a viewer's name and password. `farmctl pki password NAME` makes one.";
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"gpufarm\", charset=\"UTF-8\"")];
        return (challenge, Refusal::new(StatusCode::UNAUTHORIZED, "Sign in", why)).into_response();
    }
    // Prometheus runs as a user of its own, and has no password without TLS.
    let is_owner = matches!(request.extensions().get(), Some(IsOwner(true)));
    if !web.has_tls && !is_owner && request.uri().path() != "/metrics" {
        let why = "Without TLS, only the coordinator's own user and root may read this. To let others \
                   in, run `farmctl pki init`, and start the coordinator with --pki.";
        return Refusal::new(StatusCode::FORBIDDEN, "Not your farm", why).into_response();
    }
    request.extensions_mut().insert(dashboard);
    next.run(request).await
}

/// The name and the password of HTTP's basic scheme.
fn credential(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (name, password) = pair.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((name.into(), password.trim().into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_loopbacks_own_names_pass_for_it() {
        for own in ["localhost", "LOCALHOST:8080", "127.0.0.1:7421", "127.9.9.9", "[::1]:7421"] {
            assert!(is_loopback(own), "{own}");
        }
        let foreign =
            ["", "a.example", "localhost.example", "127.0.0.1.example", "0.0.0.0", "10.0.0.1"];
        for foreign in foreign.into_iter().chain(["a@localhost", "localhost@a.example", "[::2]"]) {
            assert!(!is_loopback(foreign), "{foreign}");
        }
    }

    proptest! {
        #[test]
        fn a_credential_reads_back_and_other_text_is_none(
            name in "[a-zé]{0,8}",
            password in "[!-~]{0,20}",
            other in "(Basic |Bearer )?[A-Za-z=]{0,3}",
        ) {
            let read = |text: &str| {
                credential(&HeaderMap::from_iter([(header::AUTHORIZATION, text.parse().unwrap())]))
            };
            let encoded = BASE64_STANDARD.encode(format!("{name}:{password}"));
            prop_assert_eq!(read(&format!("basic {encoded}")), Some((name, password)));
            prop_assert_eq!((read(&format!("Bearer {encoded}")), read(&other)), (None, None));
        }
    }
}
