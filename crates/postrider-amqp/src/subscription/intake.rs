//! Takes in what the broker pushes, and keeps the prefetch in step with the runtime's window.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use lapin::Consumer;
use lapin::message::Delivery;
use postrider_core::transport::{Demand, Incoming, Lane, Window, in_background};
use postrider_core::{Error, Result};
use tokio_util::task::AbortOnDropHandle;

use super::ledger::Held;
use super::{Shared, State};
use crate::names::short;
use crate::received::Received;

const LULL: Duration = Duration::from_millis(50);
const SENTRY_EVERY: Duration = Duration::from_millis(20);

/// A broker can leave a channel hanging for a minute if its queue's leader changes during a call.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(10);

impl State {
    fn admit(
        &mut self,
        delivery: Delivery,
        lane: Lane,
        arrived_at: Instant,
    ) -> (u64, Arc<Received>) {
        let (tag, message) = (delivery.delivery_tag, Arc::new(Received::new(delivery)));
        self.credit.note_arrival(message.size());
        self.ledger.add(tag, message.clone(), lane, arrived_at);
        self.active_at = Some(arrived_at);
        (tag, message)
    }

    /// Admits what a consumer has ready. Returns whether its stream has ended.
    fn drain(&mut self, consumer: &mut Consumer, context: &mut Context<'_>) -> lapin::Result<bool> {
        let now = Instant::now();
        loop {
            match consumer.poll_next_unpin(context) {
                Poll::Ready(Some(delivery)) => {
                    let delivery = delivery?;
                    if self.credit.has_room_for(delivery.data.len(), &self.ledger) {
                        let (tag, _) = self.admit(delivery, Lane::Main, now);
                        self.ledger.waiting.push_back(tag);
                    } else {
                        self.credit.note_shed(delivery.data.len());
                        self.ledger.shed.push(delivery.delivery_tag);
                        self.active_at = Some(now);
                    }
                }
                Poll::Ready(None) => return Ok(true),
                Poll::Pending => return Ok(false),
            }
        }
    }
}

impl Shared {
    /// Returns whether a message waits for the runtime.
    pub(super) fn take_in(&self, context: &mut Context<'_>) -> Result<bool> {
        self.check_alive()?;
        let mut state = self.state.lock();
        if let Some(mut consumer) = state.consumer.take() {
            state.was_cancelled =
                state.drain(&mut consumer, context).map_err(|error| self.failure(error))?;
            state.consumer = (!state.was_cancelled).then_some(consumer);
        }
        if state.was_cancelled {
            self.check_alive()?;
            return Err(Error::unavailable(
                "RabbitMQ cancelled the consumer; the queue may have been deleted",
            ));
        }
        Ok(!state.ledger.waiting.is_empty())
    }

    fn take_in_now(&self) -> Result<bool> {
        self.take_in(&mut Context::from_waker(Waker::noop()))
    }

    pub(super) async fn receive(self: &Arc<Self>, demand: Demand) -> Result<Vec<Incoming>> {
        self.take_in_now()?;
        let (mut taken, mut uncounted, mut bytes) = (Vec::new(), Vec::new(), 0);
        {
            let ledger = &mut self.state.lock().ledger;
            while taken.len() + uncounted.len() < demand.messages && bytes < demand.bytes {
                let Some(tag) = ledger.waiting.pop_front() else { break };
                let Some(Held { message, .. }) = ledger.get(tag) else { continue };
                bytes += message.size();
                if message.is_uncounted() {
                    uncounted.push(tag);
                } else {
                    taken.push((tag, message.clone()));
                }
            }
        }
        self.recount(uncounted, &mut taken).await?;
        Ok(taken.iter().map(|(tag, message)| self.open(*tag, message)).collect())
    }

    /// A classic queue says only that a message was lost, not how often. So it goes round once more
    /// as a copy that has the count, and a message that kills workers is found there too. If the
    /// copy cannot be published, the message is handled as it is.
    async fn recount(
        self: &Arc<Self>,
        tags: Vec<u64>,
        taken: &mut Vec<(u64, Arc<Received>)>,
    ) -> Result<()> {
        if tags.is_empty() {
            return Ok(());
        }
        self.hand_back(tags.iter().copied(), false).await?;
        let ledger = &mut self.state.lock().ledger;
        let failed = tags.into_iter().filter_map(|tag| {
            ledger.get(tag).filter(|held| !held.is_moving).map(|held| (tag, held.message.clone()))
        });
        taken.extend(failed);
        Ok(())
    }

    pub(super) async fn receive_suspect(self: Arc<Self>) -> Result<Vec<Incoming>> {
        let got = self
            .channel
            .basic_get(short(&self.lane_queue(Lane::Suspect)), Default::default())
            .await;
        let admitted = got
            .map_err(|error| self.failure(error))?
            .map(|got| self.state.lock().admit(got.delivery, Lane::Suspect, Instant::now()));
        Ok(admitted.iter().map(|(tag, message)| self.open(*tag, message)).collect())
    }

    pub(super) fn open(&self, tag: u64, message: &Received) -> Incoming {
        message.open(tag, &self.name, &self.broker.settings.namespace)
    }

    pub(super) async fn set_window(self: &Arc<Self>, window: Window) -> Result<()> {
        // A cancelled consumer is no reason not to hand back what it left.
        self.take_in_now().or_else(|error| {
            if window == Window::CLOSED { self.check_alive().map(|()| false) } else { Err(error) }
        })?;
        let limit = {
            let State { credit, ledger, .. } = &mut *self.state.lock();
            let limit = credit.limit(window);
            if !credit.should_change(limit, ledger) && self.resizing.try_lock().is_ok() {
                return Ok(());
            }
            limit
        };
        in_background(self.clone().resize(limit)).await
    }

    async fn resize(self: Arc<Self>, limit: usize) -> Result<()> {
        let _resizing = self.resizing.lock().await;
        let no_acks = self.acking.lock().await;
        self.await_lull().await;
        let old = self.state.lock().consumer.take();
        // Some queues are deleted with their last consumer, so one stands in during the change.
        let needs_stand_in = self.may_auto_delete && limit > 0 && old.is_some();
        let stand_in = if needs_stand_in { Some(self.consume(1).await?) } else { None };
        self.cancel(old).await?;
        drop(no_acks);
        self.return_shed().await?;
        let limit = limit.min(self.state.lock().credit.limit_by_bytes());

        let surplus = {
            let ledger = &mut self.state.lock().ledger;
            let keep = ledger.waiting.len().saturating_sub(ledger.len().saturating_sub(limit));
            ledger.waiting.split_off(keep)
        };
        self.hand_back(surplus, true).await?;

        let prefetch = {
            let State { credit, ledger, .. } = &mut *self.state.lock();
            credit.renew(limit, needs_stand_in.into(), ledger)
        };
        let new = if prefetch > 0 { Some(self.consume(prefetch).await?) } else { None };
        self.cancel(stand_in).await?;
        let mut state = self.state.lock();
        let sentry =
            || AbortOnDropHandle::new(tokio::spawn(Self::stand_sentry(Arc::downgrade(&self))));
        (state.consumer, state.sentry) = (new, state.credit.is_ample().then(sentry));
        Ok(())
    }

    /// lapin keeps all that arrives until it is asked, and a runtime that has no room does not ask.
    async fn stand_sentry(shared: Weak<Self>) {
        loop {
            tokio::time::sleep(SENTRY_EVERY).await;
            let Some(shared) = shared.upgrade() else { return };
            let is_alive = shared.take_in_now().is_ok();
            // That has replaced the waker of whoever waits for a delivery.
            shared.short_of_credit.notify_one();
            if !is_alive {
                return;
            }
        }
    }

    /// A quorum queue counts as lost what is on its way to a consumer that is cancelled. With acks
    /// held back, deliveries end when the prefetch is full or the queue is empty.
    async fn await_lull(&self) {
        let started = Instant::now();
        while self.take_in_now().is_ok() && started.elapsed() < LULL * 10 {
            let is_over = {
                let State { credit, ledger, active_at, .. } = &*self.state.lock();
                credit.is_used_up(ledger) || active_at.is_none_or(|at| at.elapsed() > LULL)
            };
            if is_over {
                return;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// The broker makes up the tag, since using one twice kills a 3.10 connection.
    async fn consume(&self, prefetch: u16) -> Result<Consumer> {
        let consuming = async {
            self.channel.basic_qos(prefetch, Default::default()).await?;
            self.channel
                .basic_consume(
                    short(&self.queue),
                    short(""),
                    Default::default(),
                    Default::default(),
                )
                .await
        };
        self.or_give_up(consuming).await
    }

    async fn cancel(&self, consumer: Option<Consumer>) -> Result<()> {
        let Some(mut consumer) = consumer else { return Ok(()) };
        // Its answer comes behind all that is on its way, which must not pile up meanwhile.
        let cancelled = self.channel.basic_cancel(consumer.tag(), Default::default());
        let ended =
            std::future::poll_fn(|context| match self.state.lock().drain(&mut consumer, context) {
                Ok(false) => Poll::Pending,
                ended => Poll::Ready(ended),
            });
        self.or_give_up(async { tokio::try_join!(cancelled, ended).map(drop) }).await
    }

    /// A channel that hangs takes no acks either, so the work goes on with another.
    async fn or_give_up<T>(&self, change: impl Future<Output = lapin::Result<T>>) -> Result<T> {
        let Ok(changed) = tokio::time::timeout(CHANGE_TIMEOUT, change).await else {
            self.channel.close(200, short("no answer")).now_or_never();
            return Err(Error::lease_lost().context("RabbitMQ does not answer on this channel"));
        };
        changed.map_err(|error| self.failure(error))
    }
}
