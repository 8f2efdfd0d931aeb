//! Publishing through an exchange.

use anyhow::{Result, ensure};
use postrider::{Message, WorkerBuilder};

use super::steps::BACKLOG;
use crate::clock::{self, Timed};
use crate::figure::Figure;
use crate::order::Order;
use crate::servers::numbered_queue;
use crate::systems::{Postrider, counting, run_worker};
use crate::tally::{Handled, Tally};
use crate::trial::Trial;

pub const QUEUES: u64 = 10;
const SHOPS: u64 = 1_000;

#[derive(Message)]
#[message(exchange = "bench", subject = "order.{shop}.placed")]
struct Routed {
    order: Order,
    shop: u64,
}

pub async fn fan_out(trial: Trial) -> Result<()> {
    publish_and_drain(&trial, QUEUES, |_| vec!["order.#".into()]).await
}

/// Each shop has a binding, so a message matches one in a thousand.
pub async fn many_bindings(trial: Trial) -> Result<()> {
    let patterns = |queue| {
        (queue..SHOPS).step_by(QUEUES as usize).map(|shop| format!("order.{shop}.*")).collect()
    };
    publish_and_drain(&trial, 1, patterns).await
}

async fn publish_and_drain(
    trial: &Trial,
    copies: u64,
    patterns_of_queue: fn(u64) -> Vec<String>,
) -> Result<()> {
    let postrider = Postrider::connect(&trial.place).await?;
    let worker = |tally: &Tally| -> WorkerBuilder {
        (0..QUEUES).fold(postrider.worker(), |worker, queue| {
            let consumer =
                counting(tally, |routed: &Routed| routed.order.id).queue(numbered_queue(queue));
            worker.consumer(
                patterns_of_queue(queue)
                    .into_iter()
                    .fold(consumer, |it, pattern| it.subject(pattern)),
            )
        })
    };
    worker(&Tally::default()).declare().await?;

    let ids = 0..trial.scaled(BACKLOG / copies);
    let expected = Handled::of((0..copies).flat_map(|_| ids.clone()));
    let published =
        postrider.fill_with(ids, |id| Routed { order: Order::new(id), shop: id % SHOPS }).await?;
    let stored = Timed { messages: expected.count, ..published };
    let drained = clock::drain(expected, |shift| run_worker(worker(&shift.tally), shift)).await?;
    for queue in (0..QUEUES).map(numbered_queue) {
        let left = postrider.held_in(&queue).await?;
        ensure!(left == 0, "{left} messages are left in {queue}");
    }
    trial.record(Figure::rate("batch", stored).of_headline(0.7))?;
    trial.record(Figure::rate("drain", drained))
}
