use std::time::Duration;

use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::backend::Kind;
use crate::schedule::Fault;

/// Sends messages through a private server while it breaks things, and accounts for each of them.
#[derive(Parser)]
pub struct Options {
    pub backend: Kind,
    /// Picks the messages and the faults
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// The least that are to be accepted
    #[arg(long, default_value_t = 1_000_000)]
    pub messages: usize,
    /// How many times something is broken
    #[arg(long, default_value_t = 100)]
    pub faults: usize,
    /// The faults to pick from [default: all that the transport can have]
    #[arg(long, value_delimiter = ',')]
    pub only: Vec<Fault>,
    /// How soon after a fault has ended each process must be at work again
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    pub resume_within: Duration,
    /// Breaks the transport on purpose, to see the run fail
    #[arg(long)]
    pub defect: Option<Defect>,
    /// Prints each fault, and the processes' logs
    #[arg(long)]
    pub verbose: bool,
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
pub enum Defect {
    AcksEarly,
    DeliversTwice,
}
