//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use serde::{Deserialize, Serialize};

use crate::servers::Server;

/// Times Postrider beside a bare-driver probe and its peers, which take turns on each server.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub run: RunOptions,
}

#[derive(Subcommand)]
pub enum Command {
    /// Lists the rows, and the systems of this build
    List,
    /// Prints the table of a saved run
    Table { json: PathBuf },
    /// Draws the headline figures of a saved run
    Chart { json: PathBuf, svg: PathBuf },
    #[command(hide = true)]
    Trial,
    #[command(hide = true)]
    Worker,
}

#[derive(Args)]
pub struct RunOptions {
    /// Private servers to start [default: all, unless there is a --url]
    #[arg(long, value_delimiter = ',')]
    pub servers: Vec<Server>,
    /// A running server to use; on PostgreSQL and MySQL, with the right to create databases.
    /// For SQLite, sqlite://FOLDER. Repeatable
    #[arg(long = "url", value_name = "URL")]
    pub urls: Vec<String>,
    /// Systems to time, as `list` names them [default: all]
    #[arg(long, value_delimiter = ',')]
    pub systems: Vec<String>,
    /// Rows to time, as `list` names them, or `all`. Most are judged against `headline`
    #[arg(long, value_delimiter = ',', default_value = "headline")]
    pub rows: Vec<String>,
    /// Rows to leave out
    #[arg(long, value_delimiter = ',', value_name = "ROWS")]
    pub skip: Vec<String>,
    /// How often each system runs each row
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub runs: u32,
    #[command(flatten)]
    pub size: Size,
    /// How long a system may go without finishing a step, before it counts as hung
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    pub timeout: Duration,
    /// Saves the results as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Draws the headline figures as SVG
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
}

#[derive(Args, Clone, Copy, Serialize, Deserialize)]
pub struct Size {
    /// Multiplies the number of messages in each row
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    pub scale: f64,
    /// How long the `sustained` row lasts
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    pub duration: Duration,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or("expected a number above 0")
}
