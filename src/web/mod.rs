//! The HTTP server behind `--web`: the live page, an API for programs, and Prometheus metrics. docs/web.md lists the routes.

mod access;
mod api;
mod conversation;
mod live_page;
mod metrics;
mod object_cache;
mod page_routes;
mod request;
mod video;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use access::AccessControl;
pub use live_page::LivePage;

use crate::{Error, Result};

#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Live page")]
#[group(id = "page")]
pub struct Options {
    /// Serve the live page and /metrics, at a port or at IP:PORT [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "8080", value_parser = parse_address)]
    web: Option<SocketAddr>,
    /// The access token, needed off loopback. Prefer EGOSENSE_WEB_TOKEN, since other users can see flags.
    #[arg(long, value_name = "TOKEN")]
    web_token: Option<String>,
    /// Another host name by which the page is reached, such as a proxy's.
    #[arg(long, value_name = "NAME")]
    web_host: Vec<String>,
}

/// Parses `IP:PORT`, or a port alone, which means loopback.
fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    if let Ok(port) = text.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    text.parse().map_err(|_| "give PORT or IP:PORT; the source goes before --web")
}

/// A server that has bound its port but is not yet serving.
pub struct Server {
    listener: TcpListener,
    access: AccessControl,
}

impl Server {
    /// Binds the address that `--web` gives. Returns `None` without that flag.
    pub fn bind(options: &Options) -> Result<Option<Self>> {
        let Some(address) = options.web else { return Ok(None) };
        let access = AccessControl::new(address, options.web_token.clone(), &options.web_host)?;
        let bind_error =
            |error| Error::Bus(format!("cannot serve the page at {address}: {error}; choose another with --web"));
        let listener = TcpListener::bind(address).map_err(bind_error)?;
        listener.set_nonblocking(true).map_err(bind_error)?;
        let bound_address = listener.local_addr().map_err(bind_error)?;
        let token_hint = if options.web_token.is_some() { "?token=…" } else { "" };
        tracing::info!("the live page is at http://{bound_address}/{token_hint}");
        Ok(Some(Self { listener, access }))
    }

    /// Serves `pages`, one for each camera, on a background thread until the process ends.
    pub fn start(self, pages: Vec<LivePage>) -> Result<()> {
        let routes = api::routes()
            .merge(page_routes::routes())
            .layer(axum::middleware::from_fn_with_state(Arc::new(self.access), access::middleware))
            .with_state(pages.into());
        spawn_server(self.listener, routes).map_err(Error::at("the page's thread"))
    }
}

fn spawn_server(listener: TcpListener, routes: axum::Router) -> std::io::Result<()> {
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = executor.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let serve = move || executor.block_on(async { axum::serve(listener, routes).await });
    std::thread::Builder::new().name("web".into()).spawn(serve)?;
    Ok(())
}
