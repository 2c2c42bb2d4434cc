//! Access control. A request must use one of this machine's host names (against DNS rebinding), must not come from
//! another site's page (against CSRF), and must carry the token if there is one.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use sha2::{Digest, Sha256};

use crate::{Error, Result};

const MIN_TOKEN_LENGTH: usize = 8;
const SECURITY_HEADERS: [(header::HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (header::HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub struct AccessControl {
    is_loopback: bool,
    allowed_hosts: Vec<String>,
    token: Option<String>,
    /// The cookie's name and `=`. The name includes the port, because browsers share cookies between a host's ports.
    cookie_prefix: String,
}

enum Decision {
    Allow,
    /// The token came in the URL. Set this cookie, and redirect to the page without the token.
    SetCookie(String),
    Deny(StatusCode, &'static str),
}

/// A header that is not valid text reads as empty.
fn header_text<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

impl AccessControl {
    pub fn new(address: SocketAddr, token: Option<String>, hosts: &[String]) -> Result<Self> {
        let is_loopback = address.ip().is_loopback();
        let is_url_safe = |c: char| c.is_ascii_alphanumeric() || "-._~".contains(c);
        // An extra host name on loopback means a proxy, through which other machines can reach the page.
        if token.is_none() && !(is_loopback && hosts.is_empty()) {
            return Err(Error::Setting(
                "a page that other machines can reach needs a token; set EGOSENSE_WEB_TOKEN".into(),
            ));
        }
        if token.as_ref().is_some_and(|token| token.len() < MIN_TOKEN_LENGTH || !token.chars().all(is_url_safe)) {
            return Err(Error::Setting(format!(
                "the page's token must be {MIN_TOKEN_LENGTH} or more letters, digits and - . _ ~"
            )));
        }
        let mut allowed_hosts = hosts.to_vec();
        if !is_loopback {
            let hostname = gethostname::gethostname().to_string_lossy().into_owned();
            allowed_hosts.extend([format!("{hostname}.local"), hostname]);
        }
        allowed_hosts.push("localhost".into());
        Ok(Self { is_loopback, allowed_hosts, token, cookie_prefix: format!("egosense{}=", address.port()) })
    }

    /// Another site can point its own name at this machine (DNS rebinding), but it cannot do that with an IP address.
    fn is_allowed_host(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        match authority.host().trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) if address.is_loopback() || !self.is_loopback => true,
            _ => self.allowed_hosts.iter().any(|name| name.eq_ignore_ascii_case(authority.host())),
        }
    }

    fn decide(&self, request: &Request) -> Decision {
        let Some(host) = header_text(request, "host").filter(|host| self.is_allowed_host(host)) else {
            return Decision::Deny(StatusCode::FORBIDDEN, "This host name is not the page's. Add it with --web-host.");
        };

        let is_index = request.uri().path() == "/";
        let matches_host =
            |origin: &str| origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(host));
        let is_same_origin = header_text(request, "origin").is_none_or(matches_host);
        let is_from_other_site =
            header_text(request, "sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site));
        // Another site may link to the page itself, but to no other route.
        if !is_same_origin || (is_from_other_site && !is_index) {
            return Decision::Deny(StatusCode::FORBIDDEN, "Requests from other origins are refused.");
        }

        let Some(token) = &self.token else { return Decision::Allow };
        // Comparing hashes prevents a timing attack on the token.
        let is_token = |given: &str| Sha256::digest(given) == Sha256::digest(token);
        let query = request.uri().query().unwrap_or_default();
        let mut url_tokens = query.split('&').filter_map(|pair| pair.strip_prefix("token="));
        if is_index && url_tokens.any(is_token) {
            return Decision::SetCookie(format!("{}{token}; Path=/; HttpOnly; SameSite=Lax", self.cookie_prefix));
        }
        let cookies = header_text(request, "cookie").unwrap_or_default();
        let cookie_tokens = cookies.split(';').filter_map(|cookie| cookie.trim().strip_prefix(&self.cookie_prefix));
        let bearer_token = header_text(request, "authorization").and_then(|value| value.strip_prefix("Bearer "));
        if cookie_tokens.chain(bearer_token).any(is_token) {
            Decision::Allow
        } else {
            Decision::Deny(StatusCode::UNAUTHORIZED, "This page needs its token: open /?token=TOKEN.")
        }
    }
}

/// Checks every request, and adds the security headers to every response.
pub async fn middleware(State(access): State<Arc<AccessControl>>, request: Request, next: Next) -> Response {
    let mut response = match access.decide(&request) {
        Decision::Allow => next.run(request).await,
        Decision::SetCookie(cookie) => ([(header::SET_COOKIE, cookie)], Redirect::to("./")).into_response(),
        Decision::Deny(status, reason) => (status, reason).into_response(),
    };
    response.headers_mut().extend(SECURITY_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
