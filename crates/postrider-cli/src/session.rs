//! What all commands share: the connection, the form of the output, and asking first.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use postrider::admin::Admin;
use postrider::{Bus, Config};
use serde::Serialize;
use tokio::sync::OnceCell;

use crate::exit::Exit;
use crate::output;

const CONFIG: &str = "postrider.toml";

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Session {
    /// The transport [default: POSTRIDER_URL, or else the configuration's `url`]
    #[arg(long, global = true)]
    url: Option<String>,
    /// The configuration file [default: postrider.toml, if it is there]
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "url")]
    config: Option<PathBuf>,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
    /// Do not ask before deleting
    #[arg(long, short, global = true)]
    yes: bool,
    /// How long to wait for a server that has gone away
    #[arg(long, global = true, default_value = "10s", value_parser = postrider_syntax::time::duration)]
    timeout: Duration,
    #[arg(skip)]
    bus: OnceCell<Bus>,
}

/// A queue, as an argument or as an option.
#[derive(Args)]
pub struct Queue {
    /// The queue
    #[arg(value_name = "QUEUE")]
    name: Option<String>,
    /// The same, as an option
    #[arg(long, short, conflicts_with = "name")]
    queue: Option<String>,
}

impl Queue {
    pub fn given(&self) -> Option<&str> {
        self.name.as_deref().or(self.queue.as_deref())
    }

    pub fn required(&self) -> Result<&str> {
        self.given().ok_or_else(|| Exit::usage("name a queue; `postrider queues` lists them"))
    }
}

impl Session {
    pub fn url(&self) -> Result<String> {
        let config = match (
            &self.url,
            self.config.as_deref().or(Some(Path::new(CONFIG)).filter(|file| file.exists())),
        ) {
            (Some(url), _) => return Ok(url.clone()),
            (None, Some(file)) => Config::load(file)?,
            (None, None) => Config::from_env()?,
        };
        if config.url.is_none() {
            return Err(Exit::usage(format!(
                "which transport? Give --url, set POSTRIDER_URL, or put `url` in {CONFIG}"
            )));
        }
        Ok(config.full_url()?)
    }

    /// A connection that has created nothing.
    pub async fn bus(&self) -> Result<&Bus> {
        self.connect(postrider::connect_existing).await
    }

    /// A connection that has created or migrated the tables, if need be.
    pub async fn creating_bus(&self) -> Result<&Bus> {
        self.connect(postrider::connect).await
    }

    pub async fn admin(&self) -> Result<Admin> {
        Ok(self.bus().await?.admin())
    }

    pub async fn close(&self) {
        if let Some(bus) = self.bus.get() {
            let _ = tokio::time::timeout(self.timeout, bus.close()).await;
        }
    }

    /// Prints `value` for scripts, or else a sentence.
    pub fn report(&self, value: &impl Serialize, sentence: impl Display) -> Result<()> {
        if self.json { output::json(value) } else { output::lines([sentence]) }
    }

    pub fn asks(&self) -> bool {
        !self.yes
    }

    pub fn confirm(&self, question: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(Exit::usage(format!(
                "{question}? There is no terminal to ask on, so say --yes"
            )));
        }
        write!(io::stderr(), "{}? [y/N] ", output::plain(&question.to_string()))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        if !matches!(&*answer.trim().to_lowercase(), "y" | "yes") {
            bail!("nothing was changed");
        }
        Ok(())
    }

    /// Says so if the server knows nothing of a queue, with the nearest name that it does know.
    pub async fn doubt(&self, queue: &str) -> Result<Option<String>> {
        let listed = self.admin().await?.overview().await?.queues;
        let names: Vec<_> = listed.items.iter().map(|queue| &*queue.name).collect();
        if listed.gap.is_some() || names.contains(&queue) {
            return Ok(None);
        }
        let hint = postrider_syntax::nearest(queue, &names)
            .map(|meant| format!("; did you mean `{meant}`?"));
        Ok(Some(format!(
            "the queue `{queue}` has no messages and no worker{}",
            hint.unwrap_or_default()
        )))
    }

    pub async fn note_doubt(&self, queue: &str) -> Result<()> {
        let mut doubt = self.doubt(queue).await?;
        if doubt.is_none()
            && self.admin().await?.queue(queue).await.is_ok_and(|it| {
                it.workers == 0 && it.counts.delayed.is_none() && it.counts.ready == 0
            })
        {
            doubt = Some(format!(
                "the queue `{queue}` has no ready message and no worker; is that its name?"
            ));
        }
        doubt.into_iter().for_each(|doubt| output::note(format_args!("note: {doubt}")));
        Ok(())
    }

    async fn connect(
        &self,
        connect: impl AsyncFnOnce(String) -> postrider::Result<Bus>,
    ) -> Result<&Bus> {
        self.bus
            .get_or_try_init(async || Ok(connect(self.url()?).await?.publish_timeout(self.timeout)))
            .await
    }
}

/// Reads `name=value`.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}
