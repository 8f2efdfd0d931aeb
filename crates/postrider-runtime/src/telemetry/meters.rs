//! Counters and histograms. Their labels come from the program, and never from a message.

use std::time::Duration;

use metrics::{Histogram, IntoF64, Unit, counter, describe_counter, describe_histogram, histogram};
use postrider_core::Result;

use super::system;
use crate::{Bus, Receipt, Stats};

const SENT: &str = "messaging.client.sent.messages";
const SEND_DURATION: &str = "messaging.client.operation.duration";
const CONSUMED: &str = "messaging.client.consumed.messages";
const PROCESS_DURATION: &str = "messaging.process.duration";
const WAIT: &str = "postrider.message.age";

const SYSTEM: &str = "messaging.system";
const QUEUE: &str = "messaging.destination.name";

/// Those of one consumer. They are registered when its worker starts.
pub struct Consumed {
    outcomes: [metrics::Counter; 6],
    pub durations: Histogram,
    ages: Histogram,
}

impl Consumed {
    pub fn new(bus: &Bus, queue: &str) -> Self {
        describe_counter!(CONSUMED, "Attempts whose result the server has taken");
        describe_histogram!(
            PROCESS_DURATION,
            Unit::Seconds,
            "How long the handlers ran on a message or a batch"
        );
        describe_histogram!(
            WAIT,
            Unit::Seconds,
            "How long after its publish a message was fetched"
        );
        let labels = [(SYSTEM, system(bus).to_owned()), (QUEUE, queue.to_owned())];
        let counter = |outcome: &str| {
            counter!(CONSUMED, &[labels[0].clone(), labels[1].clone(), ("outcome", outcome.into())])
        };
        Self {
            outcomes: outcomes(Stats::default()).map(|(outcome, _)| counter(outcome)),
            durations: histogram!(PROCESS_DURATION, &labels),
            ages: histogram!(WAIT, &labels),
        }
    }

    pub fn count(&self, settled: Stats) {
        self.outcomes
            .iter()
            .zip(outcomes(settled))
            .for_each(|(counter, (_, count))| counter.increment(count));
    }

    /// With no recorder, `age` is not called.
    pub fn note_age(&self, age: impl FnOnce() -> Duration) {
        self.ages.record(Lazy(age));
    }
}

fn outcomes(stats: Stats) -> [(&'static str, u64); 6] {
    [
        ("acked", stats.acked),
        ("retried", stats.retried),
        ("deferred", stats.deferred),
        ("dead_lettered", stats.dead_lettered),
        ("removed", stats.removed),
        ("expired", stats.expired),
    ]
}

/// Those of one bus's publishes. They are registered at its first.
pub struct Sent {
    /// Stored, duplicate, failed and unknown.
    outcomes: [metrics::Counter; 4],
    durations: Histogram,
}

impl Sent {
    pub fn new(bus: &Bus) -> Self {
        describe_counter!(SENT, "Messages whose publish has ended");
        describe_histogram!(SEND_DURATION, Unit::Seconds, "How long a publish took");
        let counter = |outcome| counter!(SENT, SYSTEM => system(bus), "outcome" => outcome);
        Self {
            outcomes: ["stored", "duplicate", "failed", "unknown"].map(counter),
            durations: histogram!(SEND_DURATION, SYSTEM => system(bus), "messaging.operation.name" => "send"),
        }
    }

    pub fn note(&self, results: &[Result<Receipt>], took: impl FnOnce() -> Duration) {
        for result in results {
            let outcome = match result {
                Ok(receipt) => usize::from(receipt.is_duplicate()),
                Err(error) => 2 + usize::from(error.is_outcome_unknown()),
            };
            self.outcomes[outcome].increment(1);
        }
        self.durations.record(Lazy(took));
    }
}

struct Lazy<F>(F);

impl<F: FnOnce() -> Duration> IntoF64 for Lazy<F> {
    fn into_f64(self) -> f64 {
        self.0().as_secs_f64()
    }
}
