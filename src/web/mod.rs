//! The live page, and Prometheus's metrics. docs/web.md lists the routes.

mod api;
mod catalogue;
mod conversation;
mod guard;
mod metrics;
mod page;
mod request;
mod video;
mod view;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use guard::Guard;
pub use view::LivePage;

use crate::{Error, Result};

#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Live page")]
#[group(id = "page")]
pub struct Options {
    /// Serve the live page and /metrics, at a port or at IP:PORT [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "8080", value_parser = address)]
    web: Option<SocketAddr>,
    /// What a browser must give, if the page is not on loopback. Other users can read a flag, so use the variable.
    #[arg(long, value_name = "TOKEN")]
    web_token: Option<String>,
    /// Another host name by which the page is reached, such as a proxy's.
    #[arg(long, value_name = "NAME")]
    web_host: Vec<String>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
    (port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse()))
        .map_err(|_| "give PORT or IP:PORT; the source goes before --web")
}

/// A port that has been taken for the page.
pub struct Server {
    listener: TcpListener,
    guard: Guard,
}

impl Server {
    /// There is none unless `--web` is given.
    pub fn bind(options: &Options) -> Result<Option<Self>> {
        let Some(address) = options.web else { return Ok(None) };
        let guard = Guard::new(address, options.web_token.clone(), &options.web_host)?;
        let bound = TcpListener::bind(address)
            .and_then(|listener| Ok((listener.set_nonblocking(true)?, listener.local_addr()?, listener)));
        let (_, address, listener) = bound.map_err(|error| {
            Error::Bus(format!("cannot serve the page at {address}: {error}; choose another with --web"))
        })?;
        tracing::info!(
            "the live page is at http://{address}/{}",
            if options.web_token.is_some() { "?token=…" } else { "" }
        );
        Ok(Some(Self { listener, guard }))
    }

    /// Serves on a thread of its own, for as long as the process lasts.
    pub fn start(self, views: Vec<LivePage>) -> Result<()> {
        let routes = api::routes()
            .merge(page::routes())
            .layer(axum::middleware::from_fn_with_state(Arc::new(self.guard), guard::check))
            .with_state(views.into());
        let start = || {
            let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let listener = executor.block_on(async { tokio::net::TcpListener::from_std(self.listener) })?;
            std::thread::Builder::new()
                .name("web".into())
                .spawn(move || executor.block_on(async { axum::serve(listener, routes).await }))
        };
        start().map(drop).map_err(Error::at("the page's thread"))
    }
}
