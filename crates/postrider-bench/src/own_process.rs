//! This program as a process: more copies of it, and what Linux says that it uses.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

/// A copy of this program, spoken to in lines of JSON: unlike arguments, they keep a URL's password
/// out of the process list. It is killed when dropped.
pub struct Subprocess {
    pub child: Child,
    input: Option<ChildStdin>,
    output: Lines<BufReader<ChildStdout>>,
}

impl Subprocess {
    pub fn spawn(subcommand: &str, stderr: Stdio) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(subcommand).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr);
        let mut child = command.kill_on_drop(true).spawn()?;
        let output = BufReader::new(child.stdout.take().context("no output pipe")?).lines();
        Ok(Self { input: child.stdin.take(), output, child })
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        let input = self.input.as_mut().context("the input is closed")?;
        Ok(input.write_all(line.as_bytes()).await?)
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let line = self.output.next_line().await?;
        Ok(line.map(|line| serde_json::from_str(&line)).transpose()?)
    }
}

pub fn send_to_parent(message: &impl Serialize) -> Result<()> {
    println!("{}", serde_json::to_string(message)?);
    Ok(())
}

/// `None` once the parent has closed the pipe.
pub async fn receive_from_parent<T: DeserializeOwned>() -> Result<Option<T>> {
    let line =
        tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?.transpose()?;
    Ok(line.map(|line| serde_json::from_str(&line)).transpose()?)
}

pub fn peak_resident_mebibytes(process: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

pub fn processor_time() -> Result<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read_to_string("/proc/self/stat")?;
    let (_, after_name) = stat.rsplit_once(") ").context("no name in stat")?;
    let user_and_system = after_name.split(' ').skip(11).take(2);
    Ok(TICK * user_and_system.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
}

pub fn tcp_connections() -> Result<usize> {
    let descriptors = fs::read_dir("/proc/self/fd")?.flatten();
    let open: HashSet<_> = descriptors.flat_map(|entry| fs::read_link(entry.path())).collect();
    let tables = ["/proc/self/net/tcp", "/proc/self/net/tcp6"].map(fs::read_to_string);
    let sockets = tables.iter().flatten().flat_map(|table| table.lines());
    let inodes = sockets.filter_map(|socket| socket.split_whitespace().nth(9));
    Ok(inodes.filter(|inode| open.contains(Path::new(&format!("socket:[{inode}]")))).count())
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
