//! One system on one row. It runs in a process of its own, so that a hang can be ended, and so that
//! no system's tasks or memory are left over for the next.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::figure::Figure;
use crate::options::Size;
use crate::own_process::{Subprocess, receive_from_parent, send_to_parent};
use crate::rows;
use crate::servers::Place;
use crate::systems::{self, Contender, System};

#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    pub row: String,
    pub system: String,
    pub place: Place,
    pub size: Size,
}

pub async fn run_from_stdin() -> Result<()> {
    let trial: Trial = receive_from_parent().await?.context("no trial was given")?;
    // In a task, as a service's code is: the main thread is slower to wake.
    tokio::spawn((rows::named(&trial.row)?.run)(trial)).await?
}

impl Trial {
    /// A row's number of messages, at this run's scale.
    pub fn scaled(&self, messages: u64) -> u64 {
        (messages as f64 * self.size.scale).ceil() as u64
    }

    pub fn contender(&self) -> Result<&'static Contender> {
        let mut contenders = systems::on(self.place.server);
        contenders.find(|contender| contender.name == self.system).context("no such system")
    }

    pub async fn connect(&self) -> Result<Arc<dyn System>> {
        (self.contender()?.connect)(self.place.clone()).await
    }

    pub fn record(&self, figure: Figure) -> Result<()> {
        if self.contender()?.times(&figure.step) { send_to_parent(&figure) } else { Ok(()) }
    }

    /// Runs it in a new process. Steps that finished are in `figures` even if a later one fails.
    pub async fn supervise(&self, patience: Duration, figures: &mut Vec<Figure>) -> Result<()> {
        let errors = NamedTempFile::new()?;
        let mut process = Subprocess::spawn("trial", errors.reopen()?.into())?;
        process.send(self).await?;
        let hung = || format!("it finished no step in {}", humantime::format_duration(patience));
        while let Some(figure) =
            tokio::time::timeout(patience, process.receive()).await.ok().with_context(hung)??
        {
            figures.push(figure);
        }
        let status = process.child.wait().await?;
        ensure!(status.success(), "{} ({status})", fs::read_to_string(errors.path())?.trim());
        Ok(())
    }
}
