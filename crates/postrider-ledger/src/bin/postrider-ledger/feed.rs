//! Gives the publishers their orders: a flood until a quota is met, and a trickle at all times.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::book::{Book, EVERYONE, PUBLISHERS};
use crate::child::Order;
use crate::process::Desk;

const TICK: Duration = Duration::from_millis(40);

/// The flood waits while this many entries wait for the workers, or for one publisher's answer.
const BACKLOG: usize = 4000;
const UNANSWERED: usize = 1000;

#[derive(Default)]
pub struct Feed {
    pub desks: Mutex<[Option<Desk>; EVERYONE.end]>,
    /// How many entries are to be accepted.
    pub quota: AtomicUsize,
}

impl Feed {
    pub async fn run(self: Arc<Self>, book: Arc<Mutex<Book>>) {
        let mut random = Rng::with_seed(book.lock().seed);
        loop {
            self.give_orders(&mut book.lock(), &mut random);
            tokio::time::sleep(TICK).await;
        }
    }

    fn give_orders(&self, book: &mut Book, random: &mut Rng) {
        let is_flood = book.accepted < self.quota.load(Ordering::Relaxed) && book.backlog < BACKLOG;
        for place in PUBLISHERS {
            let Some(desk) = &self.desks.lock()[place] else { continue };
            let is_flood = is_flood && book.unanswered[place] < UNANSWERED;
            if !is_flood && random.bool() {
                continue;
            }
            let count = random.usize(if is_flood { 1..500 } else { 1..6 });
            let subject = match random.u8(..100) {
                0 => Some("unbound"),
                1..40 => Some("bound"),
                _ => None,
            };
            let order = Order {
                numbers: book.order(place, count),
                subject: subject.map(String::from),
                delay: Duration::from_millis(if random.u8(..50) == 0 { 300 } else { 0 }),
                // The short one runs out during many a fault.
                timeout: Duration::from_secs(if random.bool() { 1 } else { 30 }),
            };
            // A publisher that has died is found out by whoever waits for it.
            let _ = desk.send(order);
        }
    }
}
