use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::{ExchangeKind, Layout};
use crate::{ColumnSpec, DecodeError, Envelope, Error, ErrorKind, Fingerprint, Result, Route};

/// What a transport can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The transport's name, for errors and logs.
    pub name: &'static str,
    /// Messages outlive the process, and several processes can share a queue.
    pub durable: bool,
    /// A lease runs out unless it is renewed. If not, it lasts as long as its subscription.
    pub timed_leases: bool,
    /// There are exchanges and bindings.
    pub exchanges: bool,
    /// Messages are ordered by priority.
    pub priorities: bool,
    /// Columns are stored, and subscriptions can filter on them.
    pub columns: bool,
    /// A [unique](Outgoing::unique) message is skipped while an equal one waits.
    pub unique: bool,
    /// There are [reply queues](super::ReplyQueue).
    pub replies: bool,
    /// [Looking](super::Admin::waiting) at a ready message leaves no trace on it.
    pub quiet_browsing: bool,
    /// Queues have [arguments](Layout::arguments).
    pub queue_arguments: bool,
}

impl Capabilities {
    /// A transport that has plain queues and no more. Set the fields for what it can do besides.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            durable: false,
            timed_leases: false,
            exchanges: false,
            priorities: false,
            columns: false,
            unique: false,
            replies: false,
            quiet_browsing: false,
            queue_arguments: false,
        }
    }

    /// Fails with [`ErrorKind::Unsupported`] if `feature` is `wanted` but not `present`.
    pub fn require(&self, feature: &str, wanted: bool, present: bool) -> Result<()> {
        if wanted && !present {
            let cause = format!("the {} transport does not support {feature}", self.name);
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        Ok(())
    }
}

/// A queue, and the bindings that feed it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueSpec {
    /// The queue's name.
    pub name: String,
    /// Whether one of its message types binds `Priority`.
    pub prioritized: bool,
    /// The columns of its message types.
    pub columns: Vec<ColumnSpec>,
    /// Its bindings.
    pub bindings: Vec<Binding>,
    /// How it is declared.
    pub layout: Layout,
    /// The kind of each of its exchanges that is not a topic exchange.
    pub exchange_kinds: Vec<(String, ExchangeKind)>,
}

impl QueueSpec {
    /// A queue with no bindings.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// A queue's wish for those of an exchange's messages whose subject matches a pattern.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    /// The exchange.
    pub exchange: String,
    /// The pattern, with no run of `#` words.
    pub pattern: String,
}

/// A message on its way to the server.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outgoing {
    /// The message, with its route.
    pub envelope: Envelope,
    /// The queue that it goes to in place of its route, which it keeps all the same.
    pub detour: Option<Box<Route>>,
    /// How long it is held back.
    pub delay: Duration,
    /// Whether matching no binding is a success.
    pub allow_unrouted: bool,
    /// Whether a queue that is declared for it must order by priority.
    pub prioritized: bool,
    /// How what it needs is declared, if not in the transport's own way.
    pub layout: Option<Arc<Layout>>,
    /// A queue skips it if a message that was published with this fingerprint is there, and has
    /// neither expired nor ever been received.
    pub unique: Option<Fingerprint>,
}

/// What became of a message whose publish succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Published {
    /// It is in a queue, or it was allowed to match none.
    Stored,
    /// Each queue that it went to skipped it, as an equal one waits there.
    Duplicate,
}

/// How many unsettled messages the runtime wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// Those that run, or could start now.
    pub least: usize,
    /// With those that are worth fetching ahead.
    pub most: usize,
    /// Whether it wants none until the program says so, and not only for the moment.
    is_closed: bool,
}

impl Window {
    /// That of a consumer which is paused or stopping.
    pub const CLOSED: Self = Self { least: 0, most: 0, is_closed: true };

    /// That of a consumer which is at work.
    pub fn new(least: usize, most: usize) -> Self {
        Self { least, most, is_closed: false }
    }
}

impl Outgoing {
    /// Where it is to be sent.
    pub fn way(&self) -> &Route {
        self.detour.as_deref().unwrap_or(&self.envelope.route)
    }

    /// The result of this publish, if no binding matches it.
    pub fn unrouted(&self) -> Result<Published> {
        if self.allow_unrouted {
            return Ok(Published::Stored);
        }
        let cause = format!(
            "no queue is bound to {}; start or declare its worker first, or allow that with \
             `allow_unrouted`",
            self.envelope.route
        );
        Err(Error::new(ErrorKind::Unroutable, cause))
    }
}

/// A part of a queue that is received from on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Where messages normally wait.
    Main,
    /// Where messages wait that may have killed a worker. One that is lost or released returns
    /// here; one that is retried returns to the main lane.
    Suspect,
}

/// What the runtime has room for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Demand {
    /// The lane to take from.
    pub lane: Lane,
    /// The most messages to take. At least 1.
    pub messages: usize,
    /// Take no further message once those taken hold this many bytes. At least 1.
    pub bytes: usize,
}

impl Demand {
    /// A demand for these many messages and bytes.
    pub fn new(lane: Lane, messages: usize, bytes: usize) -> Self {
        Self { lane, messages: messages.max(1), bytes: bytes.max(1) }
    }
}

/// A message that a subscription holds.
#[derive(Debug)]
#[non_exhaustive]
pub struct Incoming {
    /// What the subscription knows it by.
    pub tag: u64,
    /// How often it was held by a lease that ended without being closed, since it was published,
    /// retried or moved to its lane.
    pub lost: u32,
    /// The message.
    pub envelope: Envelope,
    /// Why the stored bytes were unreadable, if they were. They are then the envelope's body.
    pub damage: Option<DecodeError>,
}

impl Incoming {
    /// A message that was read whole.
    pub fn new(tag: u64, lost: u32, envelope: Envelope) -> Self {
        Self { tag, lost, envelope, damage: None }
    }

    /// A message in the [stored form](Envelope::to_bytes), which may be damaged.
    pub fn from_stored(tag: u64, lost: u32, stored: Bytes) -> Self {
        match Envelope::from_bytes(stored.clone()) {
            Ok(envelope) => Self::new(tag, lost, envelope),
            Err(damage) => {
                let envelope = Envelope { body: stored, ..Envelope::default() };
                Self { tag, lost, envelope, damage: Some(damage) }
            }
        }
    }
}

/// What is to become of one held message.
#[derive(Clone, Debug)]
pub struct Settlement {
    /// The message's [tag](Incoming::tag).
    pub tag: u64,
    /// What to do with it.
    pub action: Action,
}

/// The ways in which a message leaves a lease.
///
/// An envelope here differs from the one that was received only in its history.
#[derive(Clone, Debug)]
pub enum Action {
    /// Remove it.
    Ack,
    /// Put it back in its lane as it was, not counting it as lost.
    Release,
    /// Move it to the suspect lane.
    Isolate,
    /// Put this envelope in its place, on this queue only, to be ready after the delay.
    Retry(Box<Envelope>, Duration),
    /// Put this envelope among the queue's dead letters, where it never expires.
    DeadLetter(Box<Envelope>),
}
