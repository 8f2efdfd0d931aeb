//! The ledger test: publishers and workers in processes of their own, a seeded schedule of faults,
//! and an account of every message that is kept outside them.

mod audit;
mod backend;
mod book;
mod child;
mod entry;
mod feed;
mod leftovers;
mod options;
mod process;
mod schedule;
mod trial;

use std::process::ExitCode;

use clap::Parser;

use crate::options::Options;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    if let Some(part) = child::Part::of_this_process() {
        part.play().await;
        return ExitCode::SUCCESS;
    }
    // Dropping the trial ends its servers, which no Ctrl-C reaches.
    let report = tokio::select! {
        report = trial::run(Options::parse()) => report,
        _ = tokio::signal::ctrl_c() => return ExitCode::FAILURE,
    };
    print!("{report}");
    if report.violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
