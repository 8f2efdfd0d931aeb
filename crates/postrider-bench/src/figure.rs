//! One measurement, with the targets that it has when it is Postrider's.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Timed;

#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub step: String,
    pub value: f64,
    pub unit: Unit,
    pub targets: Vec<Target>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    PerSecond,
    MebibytesPerSecond,
    Milliseconds,
    Mebibytes,
    PercentOfCore,
    Connections,
}

/// A rate must be at least `factor` times its baseline, and any other figure at most that.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    pub factor: f64,
    pub baseline: Baseline,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Baseline {
    BestPeer,
    /// Only RabbitMQ has queue types; elsewhere this is the best peer.
    BestPeerOnSameQueueType,
    Probe,
    /// Our own figure for this step of the headline row.
    Headline(String),
    /// The headline drain, or this rate if it is lower.
    HeadlineDrainUpTo(f64),
    /// Our own figure for another step of the same row.
    Step(String),
    /// What the workload allows at best.
    Ideal(f64),
    Limit(f64),
}

impl Figure {
    pub fn new(step: impl Into<String>, value: f64, unit: Unit) -> Self {
        Self { step: step.into(), value, unit, targets: Vec::new() }
    }

    pub fn rate(step: impl Into<String>, timed: Timed) -> Self {
        Self::new(step, timed.rate(), Unit::PerSecond)
    }

    pub fn time(step: impl Into<String>, time: Duration) -> Self {
        Self::new(step, time.as_secs_f64() * 1e3, Unit::Milliseconds)
    }

    pub fn target(mut self, factor: f64, baseline: Baseline) -> Self {
        self.targets.push(Target { factor, baseline });
        self
    }

    /// Judges it against the headline step of the same name.
    pub fn of_headline(self, factor: f64) -> Self {
        let step = self.step.clone();
        self.target(factor, Baseline::Headline(step))
    }

    pub fn at_most(self, limit: f64) -> Self {
        self.target(1.0, Baseline::Limit(limit))
    }
}

impl Unit {
    pub fn more_is_better(self) -> bool {
        matches!(self, Self::PerSecond | Self::MebibytesPerSecond)
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::PerSecond => "/s",
            Self::MebibytesPerSecond => "MiB/s",
            Self::Milliseconds => "ms",
            Self::Mebibytes => "MiB",
            Self::PercentOfCore => "% of a core",
            Self::Connections => "connections",
        }
    }
}
