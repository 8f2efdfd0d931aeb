//! The publishers and the workers: this program run again. Each reads orders from its input, ends in
//! good order when that closes, and writes a line for each thing that it has done.

use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use postrider::{Bus, Consumer, Delivery, Outcome, Retry};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_util::task::TaskTracker;

use crate::entry::{ATTEMPTS, Entry, Fate};
use crate::options::Defect;

/// The variable that holds a child's part.
pub const PART: &str = "POSTRIDER_LEDGER_PART";

pub const LEASE: Duration = Duration::from_secs(6);

#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    pub is_worker: bool,
    pub url: String,
    pub seed: u64,
    pub defect: Option<Defect>,
    pub is_verbose: bool,
}

/// Entries for one call of `publish_all`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub numbers: Range<usize>,
    /// With one they go by the exchange, where only `bound` has a queue.
    pub subject: Option<String>,
    pub delay: Duration,
    pub timeout: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum Record {
    Ready,
    /// An order was carried out, but for the entries at these indices.
    Answered {
        first: usize,
        refused: Vec<usize>,
        unknown: Vec<usize>,
    },
    /// The handler is about to return.
    Ran {
        number: usize,
        attempt: u32,
        digest: u64,
    },
}

impl Part {
    pub fn of_this_process() -> Option<Self> {
        Some(serde_json::from_str(&std::env::var(PART).ok()?).expect("a part"))
    }

    pub async fn play(self) {
        if self.is_verbose {
            tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        }
        let bus = postrider::connect(&self.url).await.expect("a connection");
        let bus = match self.defect {
            Some(Defect::AcksEarly) => postrider_conformance::Defect::AcksEarly.on(&bus),
            Some(Defect::DeliversTwice) => postrider_conformance::Defect::DeliversTwice.on(&bus),
            None => bus,
        };
        if self.is_worker {
            work(&bus).await
        } else {
            publish(&bus, self.seed).await
        }
        bus.close().await;
    }
}

async fn publish(bus: &Bus, seed: u64) {
    let (mut orders, calls) = (BufReader::new(tokio::io::stdin()).lines(), TaskTracker::new());
    Record::Ready.write();
    while let Ok(Some(line)) = orders.next_line().await {
        let Order { numbers, subject, delay, timeout } =
            serde_json::from_str(&line).expect("an order");
        let first = numbers.start;
        let entries: Vec<_> = numbers.map(|number| Entry::new(seed, number)).collect();
        let mut call = bus.publish_all(&entries).delay(delay).timeout(timeout);
        if let Some(subject) = subject {
            call = call.to_exchange("entries").subject(subject);
        }
        calls.spawn(async move {
            let failed = call.await.err().inspect(|error| tracing::warn!(?error, first));
            let failed = failed.map(|error| (error.failed_indices(), error.unknown_indices()));
            let (refused, unknown) = failed.unwrap_or_default();
            Record::Answered { first, refused, unknown }.write();
        });
    }
    calls.close();
    calls.wait().await;
}

async fn work(bus: &Bus) {
    let retry = Retry::fixed(Duration::from_millis(200)).attempts(ATTEMPTS);
    let consumer = Consumer::new().bind("entries", "bound").concurrency(64).retry(retry);
    let worker = bus.worker("ledger").consumer(consumer.handle("book", book)).lease(LEASE);
    let worker = worker.start().await.expect("a worker");
    Record::Ready.write();
    let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
    // A half-open connection can keep a lease locked for a while. What that costs shows in the audit.
    if let Err(error) = worker.shutdown().await {
        tracing::warn!(%error);
    }
}

async fn book(entry: Entry, delivery: Delivery) -> Outcome {
    if !entry.work().is_zero() {
        tokio::time::sleep(entry.work()).await;
    }
    let attempt = delivery.attempt();
    Record::Ran { number: entry.number, attempt, digest: entry.digest() }.write();
    match entry.fate() {
        Fate::IsRejected => Outcome::reject("as planned"),
        Fate::AlwaysFails => Outcome::Requeue,
        Fate::FailsOnce if attempt == 1 => Outcome::Requeue,
        Fate::Succeeds | Fate::FailsOnce => Outcome::Ack,
    }
}

impl Record {
    /// Once this returns, the line has left the process, and no kill can take it back.
    fn write(&self) {
        let line = serde_json::to_string(self).expect("a line") + "\n";
        std::io::stdout().write_all(line.as_bytes()).expect("the parent to listen");
    }
}
