//! The workloads. A row is a function that records figures with their targets, and a line in [`ROWS`].

mod backlogs;
mod command;
mod derive;
mod handlers;
mod headline;
mod late_worker;
mod messages;
mod requests;
mod routing;
mod steps;
mod sustained;
mod workers;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::servers::Server::{self, Mysql, Postgres, Rabbitmq, Redis, Sqlite};
use crate::systems::{self, Contender, Role};
use crate::trial::Trial;

pub const HEADLINE: &str = "headline";

#[rustfmt::skip]
const ROWS: &[Row] = &[
    Row::new(HEADLINE, "Three ways to publish, a drain of what they left, and the latency", |t| headline::run(t).boxed())
        .by(|_| true),
    Row::new("sustained", "Publishing and consuming at once, for --duration", |t| sustained::run(t).boxed())
        .by(|contender| contender.role != Role::Variant)
        .lasting_the_duration(),
    Row::new("headers", "Ten headers and all properties on each message", |t| messages::headers(t).boxed()),
    Row::new("bodies-64k", "Bodies of 64 KiB", |t| messages::large_bodies(t, 64 << 10).boxed())
        .by(postrider_and_probe),
    Row::new("bodies-1m", "Bodies of 1 MiB", |t| messages::large_bodies(t, 1 << 20).boxed())
        .by(postrider_and_probe),
    Row::new("priorities", "Ten priorities, mixed", |t| messages::priorities(t).boxed()),
    Row::new("unique", "Unique messages, all different", |t| messages::unique(t).boxed())
        .on(&[Redis, Postgres, Mysql, Sqlite]),
    Row::new("requests", "Request and reply, one at a time", |t| requests::run(t).boxed()),
    Row::new("waiting", "Handlers that wait 10 ms, at concurrency 500", |t| handlers::waiting(t).boxed()),
    Row::new("computing", "Handlers that compute for 1 ms", |t| handlers::computing(t).boxed()),
    Row::new("failing", "One message in ten fails once", |t| handlers::failing(t).boxed()),
    Row::new("joined", "Two handlers on each message", |t| handlers::joined(t).boxed()),
    Row::new("batch-handlers", "Handlers that take 500 messages", |t| handlers::batches(t).boxed())
        .by(|contender| contender.has_batch_handlers),
    Row::new("fan-out", "One publish to 10 queues, counted in stored copies", |t| routing::fan_out(t).boxed())
        .with_numbered_queues(routing::QUEUES),
    Row::new("bindings", "An exchange with 1,000 bindings", |t| routing::many_bindings(t).boxed())
        .with_numbered_queues(routing::QUEUES),
    Row::new("falling-due", "100,000 messages fall due at once", |t| backlogs::falling_due(t).boxed()),
    Row::new("filter", "A filter that matches 1% of 1,000,000", |t| backlogs::filtered(t).boxed())
        .on(Server::SQL),
    Row::new("backlog", "A backlog of 1,000,000", |t| backlogs::deep(t).boxed()),
    // On RabbitMQ they would wait in queues that all namespaces share, and could not be removed.
    Row::new("beside-delayed", "A drain beside 1,000,000 delayed messages", |t| backlogs::beside_delayed(t).boxed())
        .on(&[Redis, Postgres, Mysql, Sqlite]),
    Row::new("beside-dead", "A drain beside 1,000,000 dead letters", |t| backlogs::beside_dead(t).boxed()),
    Row::new("distant", "A round trip of 1 ms to the server", |t| workers::distant(t).boxed())
        .on(&[Redis, Postgres, Mysql, Rabbitmq])
        .by(postrider_and_probe),
    Row::new("late-worker", "Handlers that wait 1 s; three workers, one starting late", |t| late_worker::run(t).boxed()),
    Row::new("idle", "200 idle queues in one worker", |t| workers::idle(t).boxed())
        .with_numbered_queues(workers::IDLE_QUEUES),
    Row::new("processes", "1, 2 and 4 worker processes on one queue", |t| workers::processes(t).boxed()),
    Row::new("command", "The `postrider` on PATH publishes 1,000,000 lines, and it and its dashboard count them", |t| command::run(t).boxed()),
    Row::new("codec", "Encoding and decoding through the derive", |t| derive::codec(t).boxed())
        .on(&[Server::None]),
    Row::new("build", "Building 200 derived messages", |t| derive::build(t).boxed())
        .on(&[Server::None]),
];

type Workload = fn(Trial) -> BoxFuture<'static, Result<()>>;

pub struct Row {
    pub name: &'static str,
    pub about: &'static str,
    pub run: Workload,
    pub servers: &'static [Server],
    pub admits: fn(&Contender) -> bool,
    /// How many of them there are to remove afterwards.
    pub numbered_queues: u64,
    pub lasts_the_duration: bool,
}

pub fn named(name: &str) -> Result<&'static Row> {
    ROWS.iter()
        .find(|row| row.name == name)
        .with_context(|| format!("there is no row `{name}`: see `list`"))
}

pub fn select(wanted: &[String], skipped: &[String]) -> Result<Vec<&'static Row>> {
    for name in wanted.iter().filter(|name| *name != "all").chain(skipped) {
        named(name)?;
    }
    let is_wanted = |row: &&Row| wanted.iter().any(|name| name == row.name || name == "all");
    Ok(ROWS
        .iter()
        .filter(is_wanted)
        .filter(|row| skipped.iter().all(|name| name != row.name))
        .collect())
}

pub fn print_list() -> Result<()> {
    let names =
        |servers: &[Server]| servers.iter().map(Server::to_string).collect::<Vec<_>>().join(", ");
    println!("Rows");
    for row in ROWS {
        let only = (row.servers != Server::ALL).then(|| format!(" ({})", names(row.servers)));
        println!("  {:<19}{}{}", row.name, row.about, only.unwrap_or_default());
    }
    println!("Systems");
    for contender in systems::all() {
        println!("  {:<19}{}: {}", contender.name, names(contender.servers), contender.settings);
    }
    Ok(())
}

impl Row {
    /// A row for Postrider alone, on every server.
    const fn new(name: &'static str, about: &'static str, run: Workload) -> Self {
        Self {
            name,
            about,
            run,
            servers: Server::ALL,
            admits: |contender| contender.role == Role::Postrider,
            numbered_queues: 0,
            lasts_the_duration: false,
        }
    }

    const fn on(self, servers: &'static [Server]) -> Self {
        Self { servers, ..self }
    }

    const fn by(self, admits: fn(&Contender) -> bool) -> Self {
        Self { admits, ..self }
    }

    const fn with_numbered_queues(self, numbered_queues: u64) -> Self {
        Self { numbered_queues, ..self }
    }

    const fn lasting_the_duration(self) -> Self {
        Self { lasts_the_duration: true, ..self }
    }
}

fn postrider_and_probe(contender: &Contender) -> bool {
    matches!(contender.role, Role::Postrider | Role::Probe)
}
