//! Times Postrider at its default options beside a bare-driver probe and its peers.

mod clock;
mod figure;
mod options;
mod order;
mod own_process;
mod report;
mod rows;
mod servers;
mod systems;
mod tally;
mod trial;
mod turns;
mod worker_process;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::options::{Arguments, Command, RunOptions};
use crate::report::Report;

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = match arguments.command {
        None => run(arguments.run).await,
        Some(Command::List) => rows::print_list(),
        Some(Command::Table { json }) => Report::read(&json).map(|report| print!("{report}")),
        Some(Command::Chart { json, svg }) => {
            Report::read(&json).and_then(|report| report.write_chart(&svg))
        }
        Some(Command::Trial) => trial::run_from_stdin().await,
        Some(Command::Worker) => worker_process::serve().await,
    };
    if let Err(error) = outcome {
        eprintln!("{error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn run(options: RunOptions) -> Result<()> {
    let report = turns::run(&options).await?;
    print!("{report}");
    if let Some(path) = &options.json {
        report.write_json(path)?;
    }
    if let Some(path) = &options.chart {
        report.write_chart(path)?;
    }
    report.check_our_trials()
}
