//! What ruststream's brokers share. Each mounts the two handlers on a source of its own.

mod postgres;
mod rabbitmq;
mod redis;
mod sqlite;

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;
use ruststream::{OutgoingFor, Publisher};

use crate::clock::BATCH;
use crate::order::Order;
use crate::servers::Server;
use crate::systems::{CONCURRENCY, Contender, Role, erased};

pub const CONTENDERS: &[Contender] = &[
    Contender::new("ruststream", Role::Peer, &[Server::Redis], |place| {
        erased(redis::Stream::connect(place))
    })
    .crates(&["ruststream", "ruststream-fred"])
    .settings("Streams, 64 workers, pipelined acks, 4 batch handlers; a batch is a transaction")
    .guarantees(
        "An ack deletes nothing. \
         A crashed worker's entries need a subscription that reclaims them.",
    )
    .with_batch_handlers(),
    Contender::new("ruststream", Role::Peer, &[Server::Rabbitmq], |place| {
        erased(rabbitmq::Queue::connect(place))
    })
    .crates(&["ruststream", "ruststream-lapin"])
    .settings(
        "quorum queue, confirms, prefetch 2,048, 64 workers, 4 batch handlers; \
         a batch is 500 publishes at once",
    )
    .guarantees("Its messages carry no id, name or time.")
    .with_batch_handlers(),
    Contender::new("ruststream", Role::Peer, &[Server::Postgres], |place| {
        erased(postgres::Table::connect(place))
    })
    .crates(&["ruststream", "ruststream-sqlx"])
    .settings("row locks, 64 workers, 4 batch handlers, 66 connections, ANALYZE before the drain")
    .guarantees(
        "Each running handler holds a transaction. \
         The INSERT is the user's own, so publishing is not timed.",
    )
    .untimed(ALL_BUT_THE_DRAIN)
    .with_batch_handlers(),
    Contender::new("ruststream", Role::Peer, &[Server::Sqlite], |place| {
        erased(sqlite::Table::connect(place))
    })
    .crates(&["ruststream", "ruststream-sqlx"])
    .settings("leases, 64 workers, WAL, synchronous FULL, 2 connections")
    .guarantees("The INSERT is the user's own, so publishing is not timed.")
    .untimed(ALL_BUT_THE_DRAIN)
    .with_batch_handlers(),
];

const WORKERS: NonZeroUsize = NonZeroUsize::new(CONCURRENCY).unwrap();
const BATCH_SIZE: NonZeroUsize = NonZeroUsize::new(BATCH as usize).unwrap();
const BATCH_WORKERS: NonZeroUsize = NonZeroUsize::new(4).unwrap();
/// How soon an empty table is read again.
const POLL: Duration = Duration::from_millis(10);
const ALL_BUT_THE_DRAIN: &[&str] = &["lone", "concurrent", "batch", "latency"];

/// Defines `count` and `count_batch` on a source, whose type is part of theirs.
macro_rules! handlers {
    ($($source:tt)*) => {
        #[subscriber($($source)*)]
        async fn count(order: &Order, State(tally): State<Tally>) -> HandlerOutcome {
            tally.record(order.id);
            HandlerOutcome::ack()
        }

        #[subscriber($($source)*)]
        async fn count_batch(
            orders: &[Order],
            context: &mut Context<'_, (), Counting>,
        ) -> HandlerOutcome {
            orders.iter().for_each(|order| context.state().tally.record(order.id));
            HandlerOutcome::ack()
        }
    };
}

/// Runs one mounted handler on a broker for the shift.
macro_rules! run_service {
    ($broker:expr, $handler:expr, $shift:expr) => {{
        let Shift { tally, stop } = $shift;
        let service = RustStream::new(AppInfo::new("bench", "0"))
            .on_startup(async move |()| Ok::<_, std::convert::Infallible>(Counting { tally }))
            .with_broker($broker, |broker| {
                broker.include($handler);
            });
        Ok(service.run_until(stop.cancelled_owned()).await?)
    }};
}

use {handlers, run_service};

#[derive(ruststream::FromRef)]
struct Counting {
    tally: crate::tally::Tally,
}

async fn publish<P: Publisher>(publisher: &P, to: &str, order: &Order) -> Result<()> {
    let body = serde_json::to_vec(order)?;
    Ok(publisher.publish(OutgoingFor::<P::Payload>::new(to, &body), None).await?)
}
