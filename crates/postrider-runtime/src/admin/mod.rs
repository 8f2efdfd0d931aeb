//! What operators do: look at queues and workers, and repair dead letters.

mod dead;
mod diagnosis;
mod edit;
mod grouping;
mod info;
mod message;

use std::collections::{BTreeMap, BTreeSet};

use postrider_core::transport::{self, Binding, MessageState, QueueCounts};
use postrider_core::{Envelope, Error, ErrorKind, Result};
use postrider_syntax::name::{check_exchange, check_queue};

pub use self::dead::{DeadLetters, Groups};
pub use self::edit::Edit;
pub use self::grouping::Group;
pub use self::info::{BindingInfo, ConsumerInfo, Listing, Overview, QueueInfo, WorkerInfo};
pub use self::message::MessageInfo;
use crate::Bus;
use crate::backoff::{CALL_TIMEOUT, patiently, within};
use crate::bus::Shared;

/// Looks at a bus's queues and workers, and changes them. [`Bus::admin`] gives one.
///
/// A queue that does not exist holds nothing, and looking at it does not create it.
#[derive(Clone, Debug)]
pub struct Admin {
    bus: Bus,
    may_redeliver: bool,
}

impl Admin {
    pub(crate) fn new(bus: Bus) -> Self {
        Self { bus, may_redeliver: false }
    }

    /// Lets [`browse`](Self::browse) show ready messages on a server that can do so only by
    /// delivering them and taking them back. RabbitMQ counts that as it counts a worker's crash,
    /// so a message that was shown twice is later handled alone, and out of order.
    #[must_use]
    pub fn allow_redelivery(self) -> Self {
        Self { may_redeliver: true, ..self }
    }

    /// Each queue that has messages, a live worker or a pause, and each live worker.
    pub async fn overview(&self) -> Result<Overview> {
        let admin = self.transport()?;
        let (listed, workers) = tokio::join!(self.patiently(|| admin.queues()), self.workers());
        let (Listing { items, gap }, workers) = (Listing::of(listed)?, workers?);
        let mut counts: BTreeMap<_, _> = items.into_iter().collect();
        for consumer in workers.iter().flat_map(|worker| &worker.consumers) {
            if !counts.contains_key(&consumer.queue) {
                counts.insert(consumer.queue.clone(), self.counts(&consumer.queue).await?);
            }
        }
        let items = self.describe_queues(counts, &workers).await?;
        Ok(Overview { queues: Listing { items, gap }, workers })
    }

    /// One queue, whether or not the server can list it.
    pub async fn queue(&self, name: &str) -> Result<QueueInfo> {
        let (counts, workers) = tokio::try_join!(self.counts(name), self.workers())?;
        let mut described =
            self.describe_queues([(name.to_owned(), counts)].into(), &workers).await?;
        described.pop().ok_or_else(|| {
            Error::new(ErrorKind::Refused, "the transport did not say whether it is paused")
        })
    }

    /// How many messages `queue` holds.
    pub async fn counts(&self, queue: &str) -> Result<QueueCounts> {
        let admin = self.of(queue)?;
        self.patiently(|| admin.counts(queue)).await
    }

    /// The bindings, by exchange. Where the server cannot list them, they are the live workers'.
    pub async fn bindings(&self) -> Result<Listing<BindingInfo>> {
        let admin = self.transport()?;
        let Listing { items, gap } = Listing::of(self.patiently(|| admin.bindings()).await)?;
        let mut bindings: BTreeSet<_> =
            items.into_iter().map(|(queue, binding)| BindingInfo::new(queue, binding)).collect();
        if gap.is_some() {
            bindings.extend(self.workers().await?.iter().flat_map(WorkerInfo::bindings));
        }
        Ok(Listing { items: bindings.into_iter().collect(), gap })
    }

    /// The workers that have checked in within the last 15 seconds, and have not stopped.
    pub async fn workers(&self) -> Result<Vec<WorkerInfo>> {
        let admin = self.transport()?;
        let records = self.patiently(|| admin.workers()).await?;
        let read = records.iter().map(|record| serde_json::from_slice::<WorkerInfo>(record));
        let mut workers: Vec<_> = read
            .filter_map(|read| {
                read.inspect_err(|error| tracing::warn!(%error, "cannot read a worker's record"))
                    .ok()
            })
            .collect();
        workers.sort_by(|one, other| {
            (&one.name, &one.host, &one.id).cmp(&(&other.name, &other.host, &other.id))
        });
        Ok(workers)
    }

    /// Up to `limit` of the queue's messages in this state, after leaving out `skip`. Waiting ones
    /// are in the order of delivery, and dead letters oldest first. None is consumed or moved.
    pub async fn browse(
        &self,
        queue: &str,
        state: MessageState,
        skip: usize,
        limit: usize,
    ) -> Result<Vec<Envelope>> {
        let (admin, can) = (self.of(queue)?, &self.bus.shared.capabilities);
        match state {
            MessageState::Dead => self.dead(queue).page(skip, limit).await,
            MessageState::Ready if !can.quiet_browsing && !self.may_redeliver => Err(Error::new(
                ErrorKind::Unsupported,
                "this server shows a ready message only by delivering it, and one that is shown \
                 twice is later handled alone and out of order",
            )),
            _ => {
                self.patiently(|| admin.waiting(queue, state == MessageState::Delayed, skip, limit))
                    .await
            }
        }
    }

    /// Up to `limit` of the queue's dead letters, oldest first, after leaving out `skip`.
    /// [`Envelope::failure`] tells why each is there.
    pub async fn dead_letters(
        &self,
        queue: &str,
        skip: usize,
        limit: usize,
    ) -> Result<Vec<Envelope>> {
        self.dead(queue).page(skip, limit).await
    }

    /// Selects the queue's dead letters, to narrow them down and then read, replay or delete them.
    pub fn dead(&self, queue: impl Into<String>) -> DeadLetters {
        DeadLetters::new(self.clone(), queue.into())
    }

    /// Adds dead letters to a queue, as they are. They may have been stored if this fails with an
    /// [unknown outcome](Error::is_outcome_unknown).
    pub async fn add_dead_letters(&self, queue: &str, letters: &[Envelope]) -> Result<()> {
        letters.iter().try_for_each(|letter| crate::publish::check_contents(letter, &self.bus))?;
        within(CALL_TIMEOUT, self.of(queue)?.add_dead_letters(queue, letters)).await
    }

    /// Deletes the messages that the queue now has in this state, and returns how many. Running
    /// ones stay with their workers.
    pub async fn purge(&self, queue: &str, state: MessageState) -> Result<u64> {
        let (admin, mut purged) = (self.of(queue)?, 0);
        let total = self.counts(queue).await?.of(state).unwrap_or(u64::MAX);
        while purged < total {
            let step = within(CALL_TIMEOUT, admin.purge(queue, state, total - purged)).await;
            match step.map_err(|error| after(purged, "deleted", error))? {
                0 => break,
                some => purged += some,
            }
        }
        Ok(purged)
    }

    /// Has every worker start no more of the queue's messages, until it is resumed. Workers notice
    /// within two seconds, and running handlers go on. Publishes are stored as before.
    pub async fn pause(&self, queue: &str) -> Result<()> {
        self.set_paused(queue, true).await
    }

    /// Ends a [pause](Self::pause).
    pub async fn resume(&self, queue: &str) -> Result<()> {
        self.set_paused(queue, false).await
    }

    /// Removes a binding, if it is there. A worker that wants it binds it again when it next connects.
    pub async fn unbind(&self, queue: &str, exchange: &str, pattern: &str) -> Result<()> {
        check_exchange(exchange)
            .and(postrider_syntax::subject::check("pattern", pattern))
            .map_err(Error::invalid)?;
        let pattern = postrider_syntax::subject::normalize(pattern);
        let (admin, binding) = (self.of(queue)?, Binding { exchange: exchange.into(), pattern });
        self.patiently(|| admin.unbind(queue, &binding)).await
    }

    /// Removes a queue with its bindings and all its messages. Its workers must have stopped.
    pub async fn delete_queue(&self, queue: &str) -> Result<()> {
        let admin = self.of(queue)?;
        if self.queue(queue).await?.workers > 0 {
            return Err(Error::invalid(format!(
                "the queue {queue:?} has a live worker, which would create it again"
            )));
        }
        for bound in self.bindings().await?.items.iter().filter(|bound| bound.queue == queue) {
            self.unbind(queue, &bound.exchange, &bound.pattern).await?;
        }
        for state in [MessageState::Delayed, MessageState::Ready, MessageState::Dead] {
            Listing::of(self.purge(queue, state).await.map(|_| Vec::<()>::new()))?;
        }
        self.resume(queue).await?;
        self.patiently(|| admin.remove(queue)).await
    }

    /// A message as people and scripts read it. Its body is decoded with this bus's codecs.
    pub fn describe(&self, envelope: &Envelope) -> MessageInfo {
        MessageInfo::of(envelope, &self.bus)
    }

    async fn describe_queues(
        &self,
        counts: BTreeMap<String, QueueCounts>,
        workers: &[WorkerInfo],
    ) -> Result<Vec<QueueInfo>> {
        let (admin, names): (_, Vec<_>) = (self.transport()?, counts.keys().cloned().collect());
        let paused = self.patiently(|| admin.paused(&names)).await?;
        let queues = counts.into_iter().zip(paused).map(|((name, counts), paused)| {
            let workers = workers
                .iter()
                .filter(|worker| worker.consumers.iter().any(|consumer| consumer.queue == name));
            QueueInfo { workers: workers.count(), name, counts, paused }
        });
        Ok(queues.collect())
    }

    async fn set_paused(&self, queue: &str, is_paused: bool) -> Result<()> {
        let admin = self.of(queue)?;
        self.patiently(|| admin.set_paused(queue, is_paused)).await?;
        self.bus.shared.steered.send_replace(());
        Ok(())
    }

    async fn patiently<T, F: Future<Output = Result<T>>>(
        &self,
        call: impl FnMut() -> F,
    ) -> Result<T> {
        patiently(self.bus.publish_timeout, call).await
    }

    fn of(&self, queue: &str) -> Result<&dyn transport::Admin> {
        check_queue(queue).map_err(Error::invalid)?;
        self.transport()
    }

    fn transport(&self) -> Result<&dyn transport::Admin> {
        let Shared { transport, capabilities, .. } = &*self.bus.shared;
        transport.admin().ok_or_else(|| {
            let cause = format!("the {} transport has no admin view", capabilities.name);
            Error::new(ErrorKind::Unsupported, cause)
        })
    }
}

/// Tells how far a change had got.
fn after(count: u64, done: &str, error: Error) -> Error {
    if count == 0 {
        error
    } else {
        error.context(format_args!("stopped after {count} were {done}"))
    }
}
