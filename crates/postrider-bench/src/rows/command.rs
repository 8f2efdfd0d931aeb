//! The `postrider` command and its dashboard, as they are on `PATH`.

use std::io::{BufWriter, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;

use super::steps::check_left;
use crate::clock::Timed;
use crate::figure::{Figure, Unit};
use crate::order::{Order, QUEUE};
use crate::own_process::peak_resident_mebibytes;
use crate::servers::Server;
use crate::systems::Postrider;
use crate::trial::Trial;

const MISSING: &str =
    "cannot run `postrider`; install it with `cargo install --path ../postrider-cli`";

pub async fn run(trial: Trial) -> Result<()> {
    let (postrider, lines) = (Postrider::for_row::<Order>(&trial).await?, trial.scaled(1_000_000));
    let url = Postrider::url(&trial.place, &[])?;
    let command = |arguments: &[&str]| {
        let mut command = Command::new("postrider");
        command
            .args(arguments)
            .env("POSTRIDER_URL", &url)
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        command
    };
    let file = orders(lines)?;
    let started = Instant::now();
    let peak = peak_of(command(&["publish", "--queue", QUEUE, "--file"]).arg(file.path())).await?;
    trial.record(Figure::rate("batch", Timed::since(started, lines)).of_headline(0.7))?;
    trial.record(Figure::new("peak memory", peak, Unit::Mebibytes).at_most(64.0))?;
    check_left(&postrider, lines).await?;

    // With no management API, RabbitMQ shows a queue that has no worker only by its name.
    let (named, path) = match trial.place.server {
        Server::Rabbitmq => (&[QUEUE][..], "queue"),
        _ => (&[][..], "overview"),
    };
    let listing = median(lines, async || {
        Ok(command(&["queues", "--json"]).args(named).output().await?.stdout)
    });
    trial.record(Figure::time("queues", listing.await?).at_most(200.0))?;

    let mut server = command(&["dashboard", "--listen", "127.0.0.1:0"]).spawn()?;
    let said =
        BufReader::new(server.stdout.as_mut().context("no output")?).lines().next_line().await?;
    let address =
        said.as_deref().and_then(|said| said.split("://").nth(1)).context("no address")?;
    let overview = median(lines, async || {
        let mut stream = TcpStream::connect(address.trim_end_matches('/')).await?;
        let request = format!("GET /api/{path}?queue={QUEUE} HTTP/1.0\r\nHost: localhost\r\n\r\n");
        let mut answer = Vec::new();
        stream.write_all(request.as_bytes()).await?;
        stream.read_to_end(&mut answer).await?;
        Ok(answer)
    });
    trial.record(Figure::time("dashboard", overview.await?).at_most(200.0))
}

fn orders(count: u64) -> Result<tempfile::NamedTempFile> {
    let mut file = BufWriter::new(tempfile::NamedTempFile::new()?);
    for id in 0..count {
        serde_json::to_writer(&mut file, &Order::new(id))?;
        file.write_all(b"\n")?;
    }
    let file = file.into_inner().map_err(|error| error.into_error())?;
    // Its way to the disk would hold up the server's.
    file.as_file().sync_all()?;
    Ok(file)
}

/// Runs it to its end, and returns the most memory that it was seen to have had.
async fn peak_of(command: &mut Command) -> Result<f64> {
    let (mut child, mut peak) = (command.spawn().context(MISSING)?, 0.0);
    let id = child.id().context("it has ended")?;
    loop {
        peak = peak_resident_mebibytes(id).unwrap_or(peak);
        if let Ok(status) = tokio::time::timeout(Duration::from_millis(50), child.wait()).await {
            ensure!(status?.success(), "the command failed");
            return Ok(peak);
        }
    }
}

/// How long it takes to be told that about so many messages are `ready`.
async fn median<F: Future<Output = Result<Vec<u8>>>>(
    ready: u64,
    ask: impl Fn() -> F,
) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..5 {
        let started = Instant::now();
        let answer = String::from_utf8(ask().await?)?;
        times.push(started.elapsed());
        let told = answer.split("\"ready\":").nth(1).and_then(|rest| rest.split(',').next());
        let told: u64 = told.with_context(|| format!("it said {answer}"))?.trim().parse()?;
        ensure!(told.abs_diff(ready) <= ready / 10, "it said {answer}");
    }
    times.sort();
    Ok(times[2])
}
