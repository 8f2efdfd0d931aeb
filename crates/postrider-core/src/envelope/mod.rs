mod history;
mod stored;
mod time;

use std::fmt;
use std::time::Duration;

use bytes::Bytes;

pub use self::history::{DeadReason, Failure, History};
pub use self::time::UnixMillis;
use crate::{Cell, Headers, Text};

/// The content type of a JSON body.
pub(crate) const JSON: &str = "application/json";

/// A message as transports see it: an encoded body, and all that travels with it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Envelope {
    /// The message's name. Raw messages, and those of other clients, may have none.
    pub name: Option<Text>,
    /// Where it was first published to.
    pub route: Route,
    /// Its broker properties.
    pub properties: Properties,
    /// Its headers.
    pub headers: Headers,
    /// Its body.
    pub body: Bytes,
    /// Its dequeue columns.
    pub columns: Vec<Cell>,
    /// When it was published.
    pub enqueued_at: UnixMillis,
    /// Where its failures are reported.
    pub error_route: Option<Box<ErrorRoute>>,
    /// What has happened to it in its queue. `None` until something has.
    pub history: Option<Box<History>>,
}

/// Where a message is published to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The queue or the exchange.
    pub destination: Destination,
    /// What an exchange matches against its bindings. Empty for a queue.
    pub subject: Text,
}

/// A queue or an exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// The queue of this name.
    Queue(Text),
    /// The exchange of this name, which gives a copy to each queue with a matching binding.
    Exchange(Text),
}

/// The exchange and subject to which a message's failures are reported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorRoute {
    /// The exchange.
    pub exchange: Text,
    /// The subject.
    pub subject: Text,
}

/// The nine broker properties that a field can be bound to.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Properties {
    /// The body's media type.
    pub content_type: Option<Text>,
    /// The body's encoding.
    pub content_encoding: Option<Text>,
    /// Where a reply should go.
    pub reply_to: Option<Text>,
    /// What ties this message to others.
    pub correlation_id: Option<Text>,
    /// The message's id, which it keeps for life.
    pub message_id: Option<Text>,
    /// The publisher's time for the message, in seconds since 1970.
    pub timestamp: Option<u64>,
    /// How long after its publish the message is discarded, in whole milliseconds.
    pub expiration: Option<Duration>,
    /// Its priority: higher goes first, and more than 9 ranks as 9.
    pub priority: Option<u8>,
    /// Whether the broker must keep it through a restart.
    pub delivery_mode: Option<DeliveryMode>,
}

/// Whether a broker must keep a message through a restart.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
pub enum DeliveryMode {
    /// The broker may keep it in memory only.
    Transient,
    /// The broker stores it before it confirms the publish.
    #[default]
    Persistent,
}

impl Envelope {
    /// The highest [rank](Self::rank).
    pub const TOP_RANK: u8 = 9;

    /// The message's id, or the empty text if it has none.
    pub fn message_id(&self) -> &str {
        self.properties.message_id.as_deref().unwrap_or_default()
    }

    /// The priority by which it is ordered, from 0 to [`Self::TOP_RANK`].
    pub fn rank(&self) -> u8 {
        self.properties.priority.unwrap_or(0).min(Self::TOP_RANK)
    }

    /// When it expires, if it does.
    pub fn expires_at(&self) -> Option<UnixMillis> {
        self.properties.expiration.map(|expiration| self.enqueued_at.plus(expiration))
    }

    /// How many attempts it has used up.
    pub fn attempts(&self) -> u32 {
        self.history.as_ref().map_or(0, |history| history.attempts)
    }

    /// Why it was dead-lettered, if it was.
    pub fn failure(&self) -> Option<&Failure> {
        self.history.as_ref()?.failure.as_ref()
    }

    /// About how many bytes it takes to hold or to send.
    pub fn size(&self) -> usize {
        self.body.len() + self.headers.size() + 128
    }
}

impl Default for Destination {
    fn default() -> Self {
        Self::Queue(Text::new())
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.destination {
            Destination::Queue(queue) => write!(f, "queue {queue:?}"),
            Destination::Exchange(exchange) => {
                write!(f, "exchange {exchange:?} with subject {:?}", self.subject)
            }
        }
    }
}
