//! What tests break things with: servers of their own, and a proxy in front of them.
//!
//! The ledger test is this crate's program. `docs/reliability.md` describes it.

mod proxy;
mod server;

use std::process::Command;

pub use proxy::{Line, Proxy};
pub use server::Server;

/// Runs a program to its end, and returns what it printed. It panics if that fails.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = tokio::task::block_in_place(|| command.output()).expect("a program to run");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy_owned(output.stdout)
}

/// How many MiB of a process are in memory.
pub fn resident_mib(process: u32) -> u64 {
    let kib = run(Command::new("ps").args(["-o", "rss=", "-p", &process.to_string()]));
    kib.trim().parse::<u64>().expect("a size") >> 10
}
