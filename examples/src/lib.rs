//! The messages and handlers of the `orders` example.
//!
//! They are in a crate of their own, as in a larger program, and `auto_subscribe` finds them there.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use postrider::prelude::*;
use serde::{Deserialize, Serialize};

/// One line of the input file, and the message that it becomes.
#[derive(Message, Serialize, Deserialize)]
#[message(exchange = "orders", subject = "order.placed.{region}")]
pub struct OrderPlaced {
    /// The order's number.
    pub id: u64,
    /// Where it is shipped to.
    pub region: String,
    /// What it costs.
    pub cents: i64,
    /// The shop that it was placed in.
    #[header("tenant")]
    pub tenant: String,
}

/// A file with a line for each order that was handled. It stands in for a database.
#[derive(Clone)]
pub struct Journal(pub Arc<File>);

impl Journal {
    /// One write for each line, so that a killed process leaves no half line.
    fn note(&self, order: &OrderPlaced) -> io::Result<()> {
        (&*self.0).write_all(format!("{}\n", order.id).as_bytes())
    }
}

#[handler(worker = "billing", subject = "order.placed.*", concurrency = 32)]
async fn bill(order: OrderPlaced, State(journal): State<Journal>) -> io::Result<Outcome> {
    if order.cents <= 0 {
        return Ok(Outcome::reject(format!("cannot bill {} cents", order.cents)));
    }
    journal.note(&order)?;
    Ok(Outcome::Ack)
}

#[handler(worker = "audit", subject = "order.#")]
async fn audit(order: OrderPlaced, State(journal): State<Journal>) -> io::Result<()> {
    journal.note(&order)
}

/// Makes each Rust block of the README and the manual a test.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)+) => {$(
            #[doc = include_str!($path)]
            mod $name {}
        )+};
    }

    pages! {
        readme: "../../README.md",
        getting_started: "../../docs/getting-started.md",
        routing: "../../docs/routing.md",
        messages: "../../docs/messages.md",
        workers: "../../docs/workers.md",
        failures: "../../docs/failures.md",
        columns: "../../docs/columns.md",
        outbox: "../../docs/outbox.md",
        batches: "../../docs/batches.md",
        unique: "../../docs/unique.md",
        requests: "../../docs/requests.md",
        health: "../../docs/health.md",
        configuration: "../../docs/configuration.md",
        extending: "../../docs/extending.md",
        testing: "../../docs/testing.md",
        operations: "../../docs/operations.md",
        dashboard: "../../docs/dashboard.md",
        telemetry: "../../docs/telemetry.md",
        interop: "../../docs/interop.md",
    }
}
