//! The HTTP client's configuration, for the Hugging Face hub and for a reasoner's server.

use ureq::tls::{RootCerts, TlsConfig};
use url::{Host, Url};

/// The configuration for requests to `url`. It trusts the system's certificates, and takes a proxy and `NO_PROXY` from
/// the environment, except for loopback addresses. It follows no redirects, so that a token or a picture goes only
/// where the caller sends it.
pub fn config_for(url: &Url) -> ureq::config::ConfigBuilder<ureq::typestate::AgentScope> {
    #[allow(deprecated, reason = "zenoh uses ring too, and the other provider would add a second crypto library")]
    let provider = rustls::crypto::ring::default_provider().into();
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(provider);
    let is_loopback = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let proxy = ureq::Proxy::try_from_env().filter(|_| !is_loopback);
    ureq::Agent::config_builder().tls_config(tls.build()).proxy(proxy).max_redirects(0).http_status_as_error(false)
}
