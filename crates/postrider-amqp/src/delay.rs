//! Delays, held by the broker with no plugin.
//!
//! There is a queue for each power of two, whose messages all expire after that many ticks and
//! are then passed down to the next. A message waits in the levels whose bit is set in its delay,
//! and skips the others. As all in one level wait equally long, none waits behind a longer delay.
//!
//! Headers steer it, which leaves its routing key for the last hop.

use std::time::Duration;

use lapin::ExchangeKind;
use lapin::types::AMQPValue;
use postrider_core::{Result, UnixMillis};

use crate::message::Message;
use crate::names::{SINK, header};
use crate::topology::{Declarer, Need};
use crate::values::{number, table, text};

const TICK_MILLIS: u64 = 125;

/// The level that, with those below it, reaches past a year.
pub const TOP_LEVEL: u32 = 27;

/// Passes on what goes to an exchange, and leaves the rest to `TO_QUEUE`.
const DUE: &str = "postrider.delay.due";
const TO_QUEUE: &str = "postrider.delay.queue";
/// Keeps what has no way on any more. Unroutable, it would block the last level for everyone.
pub const UNROUTED: &str = "postrider.delay.unrouted";

/// A quorum queue lets high priorities overtake low ones, and would make those late. So each of
/// its two classes has levels of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Normal,
    High,
}

/// Sets the message's course. Returns the exchange to publish it to, and what it needs on the way.
pub fn steer(message: &mut Message, delay: Duration) -> (String, Need) {
    // The broker's timestamps are rounded down, which a few more milliseconds make up for.
    let ticks = UnixMillis::count(delay).saturating_add(3).div_ceil(TICK_MILLIS);
    let ticks = ticks.min((2 << TOP_LEVEL) - 1);
    let top = ticks.ilog2();
    for level in 0..=top {
        message.set(&bit(level), AMQPValue::Boolean(ticks >> level & 1 == 1));
    }
    let class = if message.priority() > 4 { Class::High } else { Class::Normal };
    (name(class, top), Need::DelayLevels { class, top })
}

fn name(class: Class, level: u32) -> String {
    let class = if class == Class::High { "high." } else { "" };
    format!("postrider.delay.{class}{level:02}")
}

/// Where a queue's delayed messages are just before they reach it.
pub fn last_hop(queue: &str) -> String {
    format!("postrider.due.{queue}")
}

fn bit(level: u32) -> String {
    format!("{}{level:02}", header::DELAY)
}

impl Declarer<'_> {
    /// From the bottom up, so that whatever can be published to has its whole way down.
    pub async fn delay_levels(&mut self, class: Class, top: u32) -> Result<()> {
        self.delay_exits().await?;
        let mut below = DUE.to_owned();
        for level in 0..=top {
            let name = name(class, level);
            self.exchange(&name, ExchangeKind::Headers, None).await?;
            self.waiting_room(&name, TICK_MILLIS << level, &below).await?;
            let when = |is_set| table([(&*bit(level), AMQPValue::Boolean(is_set))]);
            self.bind_queue(&name, &name, "", when(true)).await?;
            self.bind_exchange(&name, &below, when(false)).await?;
            below = name;
        }
        Ok(())
    }

    /// Each destination has a last queue of its own. One that is full or missing then holds up its
    /// own messages there, where in a shared level it would block everyone's.
    pub async fn delay_to_queue(&mut self, queue: &str) -> Result<()> {
        let last = last_hop(queue);
        self.waiting_room(&last, 1, "").await?;
        self.bind_queue(TO_QUEUE, &last, queue, table([])).await
    }

    /// The sink takes a copy, so that a subject that matches no binding blocks nothing.
    pub async fn delay_to_exchange(&mut self, exchange: &str) -> Result<()> {
        let last = format!("postrider.due-on.{exchange}");
        self.exchange(&last, ExchangeKind::Fanout, None).await?;
        self.bind_queue(&last, SINK, "", table([])).await?;
        self.bind_exchange(&last, exchange, table([])).await?;
        self.waiting_room(&last, 1, &last).await?;
        self.bind_queue(DUE, &last, "", table([(header::DELAY_TO, text(exchange))])).await
    }

    /// A queue that passes each message on to the exchange `next` after `millis`.
    async fn waiting_room(&mut self, name: &str, millis: u64, next: &str) -> Result<()> {
        let arguments = [
            ("x-message-ttl", number(millis)),
            ("x-dead-letter-exchange", text(next)),
            ("x-dead-letter-strategy", text("at-least-once")),
            // Without this, the strategy silently falls back to at most once.
            ("x-overflow", text("reject-publish")),
        ];
        self.quorum_queue(name, &arguments).await
    }

    pub async fn sink(&mut self) -> Result<()> {
        self.quorum_queue(SINK, &[("x-message-ttl", number(1))]).await
    }

    async fn delay_exits(&mut self) -> Result<()> {
        self.sink().await?;
        self.exchange(UNROUTED, ExchangeKind::Fanout, None).await?;
        self.quorum_queue(UNROUTED, &[]).await?;
        self.bind_queue(UNROUTED, UNROUTED, "", table([])).await?;
        self.exchange(TO_QUEUE, ExchangeKind::Direct, Some(UNROUTED)).await?;
        self.exchange(DUE, ExchangeKind::Headers, Some(TO_QUEUE)).await
    }
}
