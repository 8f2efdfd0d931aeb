//! The results of a run. These types are its JSON, and the source of its table and chart.

mod chart;
mod judge;
mod samples;
mod table;

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::samples::{Samples, TrialKey};
use crate::figure::Unit;
use crate::options::{RunOptions, Size};
use crate::servers::Server;
use crate::systems::Role;
use crate::{clock, own_process};

#[derive(Serialize, Deserialize)]
pub struct Report {
    finished_at: String,
    machine: String,
    is_optimised: bool,
    was_interrupted: bool,
    runs: u32,
    size: Size,
    clocks: String,
    servers: Vec<ServerVersion>,
    systems: Vec<SystemNote>,
    results: Vec<Summary>,
    failures: Vec<Failure>,
}

#[derive(Serialize, Deserialize)]
struct ServerVersion {
    server: Server,
    version: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct SystemNote {
    server: Server,
    system: String,
    versions: String,
    settings: String,
    guarantees: String,
}

/// One system's runs of one step.
#[derive(Serialize, Deserialize)]
struct Summary {
    server: Server,
    row: String,
    step: String,
    system: String,
    role: Role,
    unit: Unit,
    samples: Vec<f64>,
    median: f64,
    least: f64,
    most: f64,
    /// The rest is for Postrider only.
    to_best_peer: Option<Ratio>,
    to_probe: Option<Ratio>,
    verdicts: Vec<Verdict>,
}

#[derive(Serialize, Deserialize)]
struct Ratio {
    /// Our median over theirs.
    ratio: f64,
    of: String,
}

#[derive(Serialize, Deserialize)]
struct Verdict {
    target: String,
    /// `None` if the run lacks the baseline.
    measured: Option<Ratio>,
    holds: Option<bool>,
}

#[derive(Serialize, Deserialize)]
struct Failure {
    server: Server,
    /// The row and the system, unless it was the server that failed.
    trial: Option<String>,
    is_of_peer: bool,
    error: String,
}

impl Report {
    pub fn new(options: &RunOptions, samples: Samples, was_interrupted: bool) -> Self {
        Self {
            finished_at: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            machine: machine(),
            is_optimised: !cfg!(debug_assertions),
            was_interrupted,
            runs: options.runs,
            size: options.size,
            clocks: clock::DEFINITION.into(),
            results: judge::summarise(&samples.series),
            servers: samples.servers,
            systems: samples.systems,
            failures: samples.failures,
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
        read().with_context(|| format!("reading {}", path.display()))
    }

    pub fn write_json(&self, path: &Path) -> Result<()> {
        write(path, serde_json::to_string_pretty(self)? + "\n")
    }

    pub fn write_chart(&self, path: &Path) -> Result<()> {
        write(path, chart::draw(self)?)
    }

    /// A peer's failure and a missed target are results, not errors.
    pub fn check_our_trials(&self) -> Result<()> {
        ensure!(!self.was_interrupted, "the run was interrupted");
        ensure!(self.failures.iter().all(|failure| failure.is_of_peer), "some trials failed");
        Ok(())
    }
}

fn write(path: &Path, text: String) -> Result<()> {
    fs::write(path, text).with_context(|| format!("writing {}", path.display()))
}

fn machine() -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    format!(
        "{} cores of {}",
        own_process::cores(),
        model.map_or(std::env::consts::ARCH, |(_, name)| name)
    )
}

/// Three significant digits, which is more than runs agree on.
fn rounded(value: f64) -> String {
    if value < 1_000.0 {
        let decimals = if value.fract() == 0.0 || value >= 100.0 {
            0
        } else if value >= 10.0 {
            1
        } else {
            2
        };
        return format!("{value:.decimals$}");
    }
    let step = 10_f64.powi(value.log10() as i32 - 2);
    let mut digits = format!("{:.0}", (value / step).round() * step);
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

/// The items of `all` without repeats, in the order in which they first come.
fn distinct<T: PartialEq>(all: impl IntoIterator<Item = T>) -> Vec<T> {
    all.into_iter().fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}
