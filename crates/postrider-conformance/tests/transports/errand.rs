//! The test program run again, for what needs a process of its own: its own clock, log or heap.

use std::process::Stdio;

use postrider_conformance::soon;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

use crate::{bounds, hosts, secrets, sql, sqlite};

/// It holds the errand's name and its URL.
pub const VARIABLE: &str = "POSTRIDER_CONFORMANCE_ERRAND";

/// The process ends when this is dropped.
pub struct Errand {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Errand {
    /// `wrapper` is a command to run the program under, or nothing.
    pub fn start(wrapper: &[&str], name: &str, url: &str) -> Self {
        let mut command = Command::new("env");
        command.args(wrapper).arg(std::env::current_exe().unwrap());
        command.env(VARIABLE, format!("{name} {url}")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Waits for the next line that it prints.
    pub async fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(soon("a line", self.output.read_line(&mut line)).await.unwrap(), 0, "it ended");
        line.trim_end().into()
    }

    /// Waits for it to succeed, and returns the rest of what it printed.
    pub async fn finish(mut self) -> String {
        let mut rest = String::new();
        // It may take long, as long as it has something to say meanwhile.
        while soon("the errand", self.output.read_line(&mut rest)).await.unwrap() > 0 {}
        assert!(self.child.wait().await.unwrap().success(), "the errand failed");
        rest
    }

    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }
}

#[tokio::main(worker_threads = 2)]
pub async fn perform(errand: &str) {
    // A kill would not get past a wrapper, but the end of the input does.
    std::thread::spawn(|| {
        let _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(1)
    });
    match errand.split_once(' ').unwrap() {
        ("shop", url) => sql::shop(url).await,
        ("start", url) => hosts::start_and_publish(url).await,
        ("skewed", url) => hosts::work_by_a_wrong_clock(url).await,
        ("tell", url) => secrets::tell_all(url).await,
        ("refusals", _) => bounds::refusals().await,
        ("growth", url) => bounds::growth(url).await,
        ("fill", url) => sqlite::fill(url).await,
        ("large", url) => bounds::handle_large_bodies(url).await,
        ("due", url) => bounds::handle_what_falls_due(url).await,
        (unknown, _) => panic!("there is no errand {unknown:?}"),
    }
}
