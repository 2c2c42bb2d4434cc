//! Who may use the page: this machine's names only, no other site's pages, and off loopback only with the token.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use sha2::{Digest, Sha256};

use crate::{Error, Result};

const SHORTEST_TOKEN: usize = 8;
const HEADERS: [(header::HeaderName, &str); 5] = [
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

pub struct Guard {
    loopback: bool,
    names: Vec<String>,
    token: Option<String>,
    /// Browsers share cookies between a host's ports.
    cookie: String,
}

type Refusal = (StatusCode, &'static str);

fn text<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Guard {
    pub fn new(address: SocketAddr, token: Option<String>, hosts: &[String]) -> Result<Self> {
        let loopback = address.ip().is_loopback();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._~".contains(c);
        // Another name on loopback is a proxy's, which others can reach.
        if token.is_none() && !(loopback && hosts.is_empty()) {
            return Err(Error::Setting(
                "a page that other machines can reach needs a token; set EGOSENSE_WEB_TOKEN".into(),
            ));
        }
        if token.as_ref().is_some_and(|token| token.len() < SHORTEST_TOKEN || !token.chars().all(is_plain)) {
            return Err(Error::Setting(format!(
                "the page's token must be {SHORTEST_TOKEN} or more letters, digits and - . _ ~"
            )));
        }
        let own = gethostname::gethostname().to_string_lossy().into_owned();
        let own = [format!("{own}.local"), own].into_iter().filter(|_| !loopback);
        let names = hosts.iter().cloned().chain(own).chain(["localhost".into()]).collect();
        Ok(Self { loopback, names, token, cookie: format!("egosense{}=", address.port()) })
    }

    /// A name that is not ours may have been pointed at us by another site. An address cannot have been.
    fn knows(&self, host: &str) -> bool {
        host.parse::<Authority>().is_ok_and(|host| match host.host().trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) if address.is_loopback() || !self.loopback => true,
            _ => self.names.iter().any(|name| name.eq_ignore_ascii_case(host.host())),
        })
    }

    /// Gives a cookie to set, if the token came in the address.
    fn admit(&self, request: &Request) -> Result<Option<String>, Refusal> {
        let host = text(request, "host").filter(|host| self.knows(host));
        let host = host.ok_or((StatusCode::FORBIDDEN, "This host name is not the page's. Add it with --web-host."))?;
        let is_page = request.uri().path() == "/";
        let is_ours = |origin: &str| origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(host));
        if !text(request, "origin").is_none_or(is_ours)
            || text(request, "sec-fetch-site").is_some_and(|site| !is_page && !["same-origin", "none"].contains(&site))
        {
            return Err((StatusCode::FORBIDDEN, "Requests from other origins are refused."));
        }
        let Some(token) = &self.token else { return Ok(None) };
        // Hashes are compared, so the time taken says nothing of the token.
        let is_right = |given: &str| Sha256::digest(given) == Sha256::digest(token);
        let mut asked =
            request.uri().query().unwrap_or_default().split('&').filter_map(|pair| pair.strip_prefix("token="));
        if is_page && asked.any(is_right) {
            return Ok(Some(format!("{}{token}; Path=/; HttpOnly; SameSite=Lax", self.cookie)));
        }
        let cookies = text(request, "cookie")
            .unwrap_or_default()
            .split(';')
            .filter_map(|one| one.trim().strip_prefix(&self.cookie));
        let bearer = text(request, "authorization").and_then(|value| value.strip_prefix("Bearer "));
        let refusal = (StatusCode::UNAUTHORIZED, "This page needs its token: open /?token=TOKEN.");
        cookies.chain(bearer).any(is_right).then_some(None).ok_or(refusal)
    }
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.admit(&request) {
        Ok(Some(cookie)) => ([(header::SET_COOKIE, cookie)], Redirect::to("./")).into_response(),
        Ok(None) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
