//! Every settlement but an ack publishes a copy and, once that is confirmed, acks the original.
//! A fault between the two makes a duplicate, and never a loss.
//!
//! A hand-back is a copy too: the broker would count a plain requeue as it counts a crash.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lapin::options::{BasicAckOptions, BasicRejectOptions};
use postrider_core::transport::{Action, Lane, Settlement, background, in_background};
use postrider_core::{Error, Result};
use tokio::time::timeout;

use super::{Shared, State};
use crate::interop::easynetq::errors;
use crate::message::Message;
use crate::names;
use crate::publish::Dispatch;
use crate::received::Received;
use crate::send::{Fate, Parcel, in_order};
use crate::settings::DeadLetters;
use crate::topology::{Need, Shape};

/// How long a settlement waits for its copies, and how often those that are stuck are tried again.
/// During an alarm none is confirmed, and the acks that end the alarm must not wait for them.
const COPY_WAIT: Duration = Duration::from_millis(300);
const HAND_BACK_WAIT: Duration = Duration::from_secs(3);

struct Move {
    settlement: Settlement,
    message: Arc<Received>,
    lane: Lane,
}

impl Shared {
    /// What is still held afterwards has not been settled.
    pub(super) async fn settle(self: &Arc<Self>, batch: &[Settlement]) -> Result<()> {
        self.check_alive()?;
        let is_ack = |settlement: &&Settlement| matches!(settlement.action, Action::Ack);
        let mut acked = batch.iter().filter(is_ack).map(|settlement| settlement.tag).collect();
        self.state.lock().ledger.keep_due(&mut acked);
        if !acked.is_empty() {
            let shared = self.clone();
            in_background(async move { shared.ack(acked).await }).await?;
        }
        self.start_moves(batch.iter().filter(|one| !is_ack(one)).collect(), true, COPY_WAIT).await
    }

    /// With `or_requeue`, a message whose copy fails falls back to a plain requeue.
    pub(super) async fn hand_back(
        self: &Arc<Self>,
        tags: impl IntoIterator<Item = u64>,
        or_requeue: bool,
    ) -> Result<()> {
        let batch: Vec<_> =
            tags.into_iter().map(|tag| Settlement { tag, action: Action::Release }).collect();
        self.start_moves(batch.iter().collect(), or_requeue, HAND_BACK_WAIT).await
    }

    async fn start_moves(
        self: &Arc<Self>,
        batch: Vec<&Settlement>,
        or_requeue: bool,
        wait: Duration,
    ) -> Result<()> {
        let keeper = background()?;
        let moves: Vec<_> = {
            let State { ledger, stuck_tries, .. } = &mut *self.state.lock();
            let tries_stuck = stuck_tries.admits(COPY_WAIT);
            let moves = batch.into_iter().filter_map(|settlement| {
                let held = ledger
                    .get(settlement.tag)
                    .filter(|held| !held.is_moving && (tries_stuck || !held.is_stuck()))?;
                held.is_moving = true;
                Some(Move {
                    settlement: settlement.clone(),
                    message: held.message.clone(),
                    lane: held.lane,
                })
            });
            moves.collect()
        };
        if moves.is_empty() {
            return Ok(());
        }
        let tags: Vec<_> = moves.iter().map(|one| one.settlement.tag).collect();
        let ended = timeout(wait, keeper.spawn(self.clone().carry_out(moves, or_requeue))).await;
        let State { ledger, credit, .. } = &mut *self.state.lock();
        for tag in tags.into_iter().filter(|tag| ledger.mark_stuck(*tag)) {
            credit.note_stuck(tag);
            self.short_of_credit.notify_one();
        }
        match ended {
            Ok(Ok(result)) => result,
            Ok(Err(error)) => Err(Error::unavailable(format!("a background task failed: {error}"))),
            Err(_) => Ok(()),
        }
    }

    async fn carry_out(self: Arc<Self>, moves: Vec<Move>, or_requeue: bool) -> Result<()> {
        let results =
            self.publish_copies(&moves).await.unwrap_or_else(|error| vec![Err(error); moves.len()]);
        let (mut copied, mut requeued, mut cause) = (Vec::new(), Vec::new(), None);
        for (Move { settlement: Settlement { tag, action }, .. }, result) in
            moves.into_iter().zip(results)
        {
            match result {
                Ok(()) => copied.push(tag),
                Err(_) if or_requeue && matches!(action, Action::Release) => requeued.push(tag),
                Err(error) => {
                    self.state
                        .lock()
                        .ledger
                        .get(tag)
                        .into_iter()
                        .for_each(|held| held.is_moving = false);
                    cause = Some(error);
                }
            }
        }
        if let Some(error) =
            cause.filter(|_| self.state.lock().complaints.admits(Duration::from_secs(30)))
        {
            tracing::warn!(queue = &*self.name, %error, "cannot publish a message's copy; it stays unacked");
        }
        self.ack(copied).await?;
        self.requeue(requeued).await
    }

    async fn publish_copies(&self, moves: &[Move]) -> Result<Vec<Result<()>>> {
        let mut dispatch = Dispatch::new(&self.broker).await?;
        let mut parcels = Vec::with_capacity(moves.len());
        for one in moves {
            parcels.push(self.pack(&mut dispatch, one).await.map(Some));
        }
        let stored = |fate: Option<Result<Fate>>| match fate.transpose()? {
            Some(Fate::Stored) => Ok(()),
            _ => Err(dispatch.vanished()),
        };
        Ok(dispatch.send(parcels).await.into_iter().map(stored).collect())
    }

    async fn pack(&self, dispatch: &mut Dispatch<'_>, one: &Move) -> Result<Parcel> {
        let unchanged =
            |lost| Message::copy_of(&one.message, &self.open(0, &one.message).envelope, lost);
        let changed = |envelope| Message::copy_of(&one.message, envelope, 0);
        let (queue, message, wait) = match &one.settlement.action {
            Action::Retry(envelope, wait) => (self.queue.clone(), changed(envelope), *wait),
            Action::DeadLetter(envelope) => {
                if self.broker.settings.dead_letters == DeadLetters::EasyNetQ
                    && let Some(error) =
                        errors::wrap(changed(envelope), envelope, &self.queue, &self.broker)
                {
                    let queue = self.broker.qualify(errors::QUEUE);
                    return dispatch
                        .pack_for_queue(
                            Need::Queue(queue.clone(), Shape::plain()),
                            queue,
                            error,
                            Duration::ZERO,
                        )
                        .await;
                }
                (names::dead(&self.queue), changed(envelope), Duration::ZERO)
            }
            Action::Isolate => (self.lane_queue(Lane::Suspect), unchanged(0), Duration::ZERO),
            Action::Release | Action::Ack => {
                (self.lane_queue(one.lane), unchanged(one.message.lost()), Duration::ZERO)
            }
        };
        let need = if queue == self.queue {
            Need::Queue(queue.clone(), self.shape.clone())
        } else {
            Need::SideQueue(queue.clone())
        };
        dispatch.pack_for_queue(need, queue, message, wait).await
    }

    async fn ack(&self, mut tags: Vec<u64>) -> Result<()> {
        let _acking = self.acking.lock().await;
        self.strike(&mut tags);
        let acks = self.state.lock().ledger.acks(&tags);
        let frames = acks
            .through
            .map(|tag| (tag, true))
            .into_iter()
            .chain(acks.singly.into_iter().map(|tag| (tag, false)));
        let sending =
            frames.map(|(tag, multiple)| self.channel.basic_ack(tag, BasicAckOptions { multiple }));
        in_order(sending.collect::<Vec<_>>())
            .await
            .into_iter()
            .collect::<lapin::Result<()>>()
            .map_err(|e| self.failure(e))
    }

    async fn requeue(&self, mut tags: Vec<u64>) -> Result<()> {
        let _acking = self.acking.lock().await;
        self.strike(&mut tags);
        self.reject(tags).await
    }

    /// Puts back the messages whose bodies were dropped.
    pub(super) async fn return_shed(&self) -> Result<()> {
        let _acking = self.acking.lock().await;
        let tags = self.state.lock().ledger.take_shed();
        self.state.lock().credit.note_returned(tags.len());
        self.reject(tags).await
    }

    async fn reject(&self, tags: Vec<u64>) -> Result<()> {
        let sending = tags
            .into_iter()
            .map(|tag| self.channel.basic_reject(tag, BasicRejectOptions { requeue: true }));
        in_order(sending.collect::<Vec<_>>())
            .await
            .into_iter()
            .collect::<lapin::Result<()>>()
            .map_err(|e| self.failure(e))
    }

    /// Takes the tags out of the books, and leaves in `tags` those that were in them.
    fn strike(&self, tags: &mut Vec<u64>) {
        let State { ledger, credit, active_at, .. } = &mut *self.state.lock();
        ledger.remove(tags);
        if !tags.is_empty() {
            *active_at = Some(Instant::now());
        }
        if credit.note_acks(tags) {
            self.short_of_credit.notify_one();
        }
    }
}
