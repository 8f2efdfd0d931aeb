//! The cases, by topic. Each is named for the rule that it checks.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use postrider::transport::Capabilities;
use postrider::{Consumer, Delivery, Message, Retry};

use crate::{Fixture, Probe};

/// Declares a module's cases. After `if` comes the capability that a case needs.
macro_rules! cases {
    ($($name:ident $(if $capability:ident)?,)+) => {
        pub fn cases() -> Vec<super::Case> {
            vec![$(super::Case {
                name: concat!(module_path!(), "::", stringify!($name))
                    .trim_start_matches("postrider_conformance::cases::"),
                applies: |_can| true $(&& _can.$capability)?,
                run: |fixture| Box::pin($name(fixture)),
            }),+]
        }
    };
}

mod admin;
mod batches;
mod columns;
mod contents;
mod crashes;
mod flow;
mod health;
mod joined;
mod leases;
mod limits;
mod middleware;
mod outages;
mod outcomes;
mod poison;
mod replay;
mod reports;
mod requests;
mod routing;
mod shutdown;
mod steering;
mod time;
mod unique;

pub struct Case {
    pub name: &'static str,
    pub applies: fn(&Capabilities) -> bool,
    pub run: fn(Fixture) -> LocalBoxFuture<'static, ()>,
}

pub fn all() -> Vec<Case> {
    let topics = [
        crashes::cases,
        leases::cases,
        admin::cases,
        batches::cases,
        columns::cases,
        contents::cases,
        flow::cases,
        health::cases,
        joined::cases,
        limits::cases,
        middleware::cases,
        outages::cases,
        outcomes::cases,
        poison::cases,
        replay::cases,
        reports::cases,
        requests::cases,
        routing::cases,
        shutdown::cases,
        steering::cases,
        time::cases,
        unique::cases,
    ];
    topics.into_iter().flat_map(|cases| cases()).collect()
}

/// A plain message, which goes to the queue `jobs`.
#[derive(Message, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[message(queue = "jobs")]
pub struct Job {
    /// What tells it from the others.
    pub id: u32,
}

/// The job with this id.
pub fn job(id: u32) -> Job {
    Job { id }
}

/// The jobs with these ids.
pub fn jobs(ids: std::ops::Range<u32>) -> Vec<Job> {
    ids.map(job).collect()
}

/// A message that goes to the exchange `events`.
#[derive(Message, Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[message(exchange = "events", subject = "event.{kind}")]
struct Event {
    kind: String,
}

fn event(kind: &str) -> Event {
    Event { kind: kind.into() }
}

const LEASE: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn quickly(attempts: u32) -> Retry {
    Retry::fixed(millis(10)).attempts(attempts)
}

/// A consumer that acks each message, and the messages that it has seen.
pub fn recorder<M: Message + std::fmt::Debug>() -> (Consumer<M>, Probe<M>) {
    let (probe, seen) = Probe::pair();
    (Consumer::new().handle("record", move |message: M| async move { probe.record(message) }), seen)
}

/// A consumer that acks each job, and the id and the attempt of those that it has seen.
fn attempt_recorder() -> (Consumer<Job>, Probe<(u32, u32)>) {
    let (probe, seen) = Probe::pair();
    let record = move |job: Job, delivery: Delivery| async move {
        probe.record((job.id, delivery.attempt()))
    };
    (Consumer::new().handle("record", record), seen)
}

/// A consumer that never finishes a job, and the ids of those that it has started.
fn staller() -> (Consumer<Job>, Probe<u32>) {
    let (probe, started) = Probe::pair();
    let stall = move |job: Job| async move {
        probe.record(job.id);
        std::future::pending::<()>().await;
    };
    (Consumer::new().handle("stall", stall), started)
}

/// Panics without a message on the terminal.
pub fn explode(text: &'static str) -> ! {
    std::panic::resume_unwind(Box::new(text))
}
