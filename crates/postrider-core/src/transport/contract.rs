use std::any::Any;
use std::time::Duration;

use async_trait::async_trait;

use super::{
    Admin, Capabilities, Condition, Demand, Incoming, Outgoing, Published, QueueSpec, Settlement,
    Window,
};
use crate::{Envelope, Error, ErrorKind, Result, UnixMillis};

/// How long the runtime waits for one call, before it takes the connection for dead.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// What the address of each [`ReplyQueue`] starts with.
pub const REPLY_PREFIX: &str = "postrider.reply.";

/// Stores and moves envelopes. All policy, from retries to back-off, is the runtime's.
///
/// A call tries once, making a connection if it needs one, and fails with
/// [`Unavailable`](crate::ErrorKind::Unavailable) if trying again may help. The future of any call
/// may be dropped at any point, and the transport must stay usable.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// What this transport can do. The runtime asks for nothing else.
    fn capabilities(&self) -> Capabilities;

    /// The time by which messages are stamped and expire: the server's, if it is known.
    fn now(&self) -> UnixMillis {
        UnixMillis::now()
    }

    /// Creates what is missing of these queues and bindings. It removes nothing.
    async fn declare(&self, queues: &[QueueSpec]) -> Result<()>;

    /// Stores the messages in order, and answers for each once it is durable.
    ///
    /// A queue that is named directly is declared if need be. A queue gets one copy, however many
    /// of its bindings match. An outer error stands for every message. An error after which a
    /// message may have been stored must [say so](crate::Error::with_unknown_outcome).
    async fn publish(&self, batch: &[Outgoing]) -> Result<Vec<Result<Published>>>;

    /// Opens a lease on a declared queue. It takes no message until it is asked to.
    async fn subscribe(&self, queue: &QueueSpec, lease: Duration) -> Result<Box<dyn Subscription>>;

    /// Opens a reply queue with this address, which is new and the same in every namespace. It is
    /// called only if [`Capabilities::replies`] is set.
    async fn open_replies(&self, _address: &str) -> Result<Box<dyn ReplyQueue>> {
        Err(Error::new(ErrorKind::Unsupported, "this transport has no reply queues"))
    }

    /// Sends each message to the reply queue that its route names. It creates none: a message whose
    /// queue is gone is dropped, by the time that it expires. Each has an expiration.
    async fn reply(&self, _batch: &[Outgoing]) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "this transport has no reply queues"))
    }

    /// The view for operators, if there is one.
    fn admin(&self) -> Option<&dyn Admin> {
        None
    }

    /// The way into the user's own transactions, if the server is a database.
    fn transactions(&self) -> Option<&dyn Transactions> {
        None
    }

    /// Closes the connections.
    async fn close(&self) {}
}

/// One lease on one queue, which covers all the messages that were received through it.
///
/// If the lease runs out, or the subscription is dropped without [`close`](Self::close), those
/// messages come back with [`Incoming::lost`] raised by one. From then on each call fails with
/// [`LeaseLost`](crate::ErrorKind::LeaseLost) and changes nothing.
///
/// After an error from any call but `renew`, the runtime receives nothing more here. It settles
/// what it holds, closes, and opens another subscription. Calls of different methods may overlap.
#[async_trait]
pub trait Subscription: Send + Sync + 'static {
    /// Returns when `receive` may find a message in the main lane: at once, unless the queue is
    /// known to have none. Returning early is harmless; missing a message is not.
    async fn wait(&self) -> Result<()>;

    /// Takes what is ready now, highest rank first and then oldest first, without waiting.
    async fn receive(&self, demand: Demand) -> Result<Vec<Incoming>>;

    /// Whether a message waits in the [suspect lane](super::Lane::Suspect).
    async fn has_suspects(&self) -> Result<bool>;

    /// Has later calls see only the messages for which `condition` holds, and fails if it cannot
    /// be evaluated. It is called only if [`Capabilities::columns`] is set.
    async fn set_filter(&self, _condition: &Condition) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "this transport has no filters"))
    }

    /// Says how many messages the runtime wants, for servers that push. A transport hands back
    /// those that it has buffered beyond this. It starts closed.
    async fn set_window(&self, _window: Window) -> Result<()> {
        Ok(())
    }

    /// Carries out the settlements durably, and removes them from `batch`.
    ///
    /// Those that are left are offered again, so repeating one must do no harm beyond a duplicate.
    /// Leaving some without an error says that they must wait, while the others can go on.
    async fn settle(&self, batch: &mut Vec<Settlement>) -> Result<()>;

    /// Starts the lease anew. It is called only if [`Capabilities::timed_leases`] is set, and on
    /// the [background](super::background) runtime: it must need no other runtime to make progress.
    async fn renew(&self) -> Result<()> {
        Ok(())
    }

    /// Ends the lease, and releases whatever it still covers.
    async fn close(&self) -> Result<()>;
}

/// Where one caller's replies arrive. Nothing is left of it once it has been dropped, or its process
/// has died, and its replies have expired.
#[async_trait]
pub trait ReplyQueue: Send + 'static {
    /// Waits for replies, which need no ack. After [`LeaseLost`](ErrorKind::LeaseLost) the queue is
    /// gone; after any other error this is called again.
    async fn receive(&mut self) -> Result<Vec<Envelope>>;
}

/// Writes on a connection of the user's, which is in a transaction. Its type is the driver's.
#[async_trait]
pub trait Transactions: Send + Sync {
    /// Like [`Transport::publish`], but the messages are stored only if the transaction commits.
    async fn publish(
        &self,
        connection: &mut (dyn Any + Send),
        batch: &[Outgoing],
    ) -> Result<Vec<Result<Published>>>;

    /// Records `key` for at least `keep_for`. Returns whether it is new.
    async fn record(
        &self,
        connection: &mut (dyn Any + Send),
        key: &str,
        keep_for: Duration,
    ) -> Result<bool>;
}
