use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use postrider_dashboard::{Access, Dashboard};
use serde_json::json;
use tokio::net::{TcpListener, lookup_host};

use crate::exit::{Exit, stop_signal};
use crate::session::Session;

#[derive(Args)]
pub struct Serve {
    /// Where to listen. Any address but loopback needs a token.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7678")]
    listen: String,
    /// What visitors must know: 16 characters or more
    #[arg(long, env = "DASHBOARD_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token, in place of that
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Refuse every change
    #[arg(long)]
    read_only: bool,
}

impl Serve {
    pub async fn run(self, session: &Session) -> Result<()> {
        let listen = &self.listen;
        let addresses = lookup_host(listen).await.map_err(|error| {
            Exit::usage(format!("cannot listen on {listen:?}, which must be HOST:PORT: {error}"))
        })?;
        let addresses: Vec<_> = addresses.collect();
        let from_file = self.token_file.map(|file| {
            std::fs::read_to_string(&file).with_context(|| format!("cannot read {file:?}"))
        });
        let access = match from_file.transpose()?.or(self.token) {
            Some(token) => Access::token(&token)?,
            None if addresses.iter().all(|address| address.ip().is_loopback()) => {
                Access::loopback()
            }
            None => {
                return Err(Exit::usage(format!(
                    "others can reach {listen}, so it needs --token-file, --token or DASHBOARD_TOKEN"
                )));
            }
        };
        let dashboard = Dashboard::new(session.bus().await?, access);
        let app = if self.read_only { dashboard.read_only() } else { dashboard }.router();
        let listener = TcpListener::bind(&addresses[..])
            .await
            .with_context(|| format!("cannot listen on {listen}; choose another with --listen"))?;
        let (url, stop) = (format!("http://{}/", listener.local_addr()?), stop_signal()?);
        session.report(&json!({ "url": url }), format!("The dashboard is at {url}"))?;
        tokio::select! {
            failed = axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()) => Ok(failed?),
            () = stop => Ok(()),
        }
    }
}
