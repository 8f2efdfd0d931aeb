//! A running server: one that was given, or a private one that stops when it is dropped.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::Server;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/server");

pub struct Host {
    pub(super) server: Server,
    /// For SQLite, that of a folder.
    pub(super) url: String,
    private_folder: Option<TempDir>,
}

impl Host {
    pub fn open(server: Server, url: Option<&str>) -> Result<Self> {
        if let Some(url) = url {
            return Ok(Self { server, url: url.into(), private_folder: None });
        }
        let folder = TempDir::with_prefix("postrider-bench-")?;
        let (data, folder_url) =
            (folder.path().join("server"), format!("sqlite://{}", folder.path().display()));
        // Made first, so that a server that starts only halfway is stopped too.
        let mut host = Self { server, url: String::new(), private_folder: Some(folder) };
        let address =
            || anyhow::Ok(format!("127.0.0.1:{}", script(&["start", &server.to_string()], &data)?));
        host.url = match server {
            Server::Redis => format!("redis://{}", address()?),
            Server::Rabbitmq => format!("amqp://guest:guest@{}/%2f", address()?),
            Server::Postgres | Server::Mysql => {
                format!("{server}://postrider:postrider@{}/postrider", address()?)
            }
            Server::Sqlite | Server::None => folder_url,
        };
        Ok(host)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Its data goes with the folder, so it need not shut down in order.
        if let Some(folder) = &self.private_folder
            && let Err(error) = script(&["kill"], &folder.path().join("server"))
        {
            eprintln!("{} may still be running: {error:#}", self.server);
        }
    }
}

fn script(arguments: &[&str], data: &Path) -> Result<String> {
    let output = Command::new(SCRIPT).args(arguments).arg(data).output().context(SCRIPT)?;
    ensure!(
        output.status.success(),
        "scripts/server failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8(output.stdout)?.trim().into())
}
