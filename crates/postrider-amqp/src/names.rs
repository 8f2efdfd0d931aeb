//! The names of what Postrider creates on the broker. Users' names never start with `postrider.`.

use lapin::types::ShortString;

/// A queue that discards what it gets.
pub const SINK: &str = "postrider.sink";

/// Holds the records of live workers, until they expire.
pub const WORKERS: &str = "postrider.workers";

/// Where the dead letters of a queue are kept.
pub fn dead(queue: &str) -> String {
    format!("postrider.dead.{queue}")
}

/// A queue's suspect lane.
pub fn suspects(queue: &str) -> String {
    format!("postrider.suspect.{queue}")
}

/// A queue is paused while this one holds a message.
pub fn pause(queue: &str) -> String {
    format!("postrider.pause.{queue}")
}

/// Its consumer is the one who may look at a queue. That may be one of ours, whose name is long.
pub fn turn(queue: &str) -> String {
    format!("postrider.turn.{}", queue.trim_start_matches("postrider."))
}

/// An exchange with the patterns that workers have bound on `exchange`, all leading to the sink.
/// It tells whether a delayed message has somewhere to go, with no consumer seeing it early.
pub fn mirror(exchange: &str) -> String {
    format!("postrider.bound.{exchange}")
}

/// The limits on names keep each within AMQP's 255 bytes, and this never panics if one is not.
/// lapin cannot send a NUL, which only the key of a nested table can still hold here.
pub fn short(text: &str) -> ShortString {
    ShortString::truncated(if text.contains('\0') {
        text.replace('\0', "%00")
    } else {
        text.into()
    })
}

pub mod header {
    pub const ENQUEUED_AT: &str = "postrider-enqueued-at";
    pub const EXCHANGE: &str = "postrider-exchange";
    pub const SUBJECT: &str = "postrider-subject";
    pub const EXPIRATION: &str = "postrider-expiration";
    pub const PRIORITY: &str = "postrider-priority";
    pub const ERROR_EXCHANGE: &str = "postrider-error-exchange";
    pub const ERROR_SUBJECT: &str = "postrider-error-subject";
    pub const HISTORY: &str = "postrider-history";
    pub const LOST: &str = "postrider-lost";
    pub const USER_ID: &str = "postrider-user-id";
    pub const CC: &str = "postrider-cc";
    pub const WRAPPED: &str = "postrider-wrapped";
    /// Left out while it is 1, since any header slows the broker down.
    pub const VERSION: &str = "postrider-version";
    /// The start of those that steer a message through the delay levels.
    pub const DELAY: &str = "postrider-delay-";
    pub const DELAY_TO: &str = "postrider-delay-to";
    pub const DELIVERY_COUNT: &str = "x-delivery-count";
}
