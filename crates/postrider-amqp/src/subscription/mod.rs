//! A subscription is a channel, and its lease is the connection's heartbeat.
//!
//! Tags never outlive their channel, so a late ack cannot hit another message.

mod credit;
mod intake;
mod ledger;
mod settle;

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use lapin::Channel;
use parking_lot::Mutex;
use postrider_core::transport::{
    Demand, Incoming, Lane, QueueSpec, Settlement, Subscription, Throttle, Window, in_background,
};
use postrider_core::{Error, Result, Text};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use self::credit::Credit;
use self::ledger::Ledger;
use crate::broker::Broker;
use crate::error::convert;
use crate::names::{self, short};
use crate::topology::Shape;

/// Acks are never confirmed, and a closing channel drops those that it has not passed on.
pub const LAST_ACKS: Duration = Duration::from_millis(150);

pub struct AmqpSubscription(Arc<Shared>);

struct Shared {
    broker: Arc<Broker>,
    channel: Channel,
    /// The queue, as users and as the broker know it.
    name: Text,
    queue: String,
    shape: Shape,
    may_auto_delete: bool,
    state: Mutex<State>,
    /// Held while the consumer is replaced.
    resizing: tokio::sync::Mutex<()>,
    /// Held from working out acks until they are sent: naming a tag twice closes the channel.
    acking: tokio::sync::Mutex<()>,
    /// Rung when the prefetch may have to grow.
    short_of_credit: Notify,
}

#[derive(Default)]
struct State {
    consumer: Option<lapin::Consumer>,
    was_cancelled: bool,
    /// It runs while the prefetch is large.
    sentry: Option<AbortOnDropHandle<()>>,
    ledger: Ledger,
    credit: Credit,
    /// When a delivery last came, or an ack went.
    active_at: Option<Instant>,
    stuck_tries: Throttle,
    complaints: Throttle,
}

impl AmqpSubscription {
    pub async fn open(broker: Arc<Broker>, spec: QueueSpec, lease: Duration) -> Result<Self> {
        let (queue, shape) = (broker.qualify(&spec.name), Shape::of(&spec));
        let mut declarer = broker.declarer().await?;
        let may_auto_delete = declarer.may_auto_delete(&queue, &shape).await?;
        declarer.finish();
        let channel = broker.consumer(lease).live().await?.channel().await?;
        let (state, resizing, acking, short_of_credit) = Default::default();
        Ok(Self(Arc::new(Shared {
            broker,
            channel,
            name: spec.name.into(),
            queue,
            shape,
            may_auto_delete,
            state,
            resizing,
            acking,
            short_of_credit,
        })))
    }
}

impl Shared {
    fn check_alive(&self) -> Result<()> {
        if self.channel.status().connected() { Ok(()) } else { Err(Error::lease_lost()) }
    }

    /// Once the channel has closed, all that it held has gone back.
    fn failure(&self, error: lapin::Error) -> Error {
        match self.check_alive() {
            Ok(()) => convert(error),
            Err(lost) => lost.context(convert(error)),
        }
    }

    fn lane_queue(&self, lane: Lane) -> String {
        match lane {
            Lane::Main => self.queue.clone(),
            Lane::Suspect => names::suspects(&self.queue),
        }
    }
}

#[async_trait]
impl Subscription for AmqpSubscription {
    async fn wait(&self) -> Result<()> {
        let arrived = std::future::poll_fn(|context| match self.0.take_in(context) {
            Ok(false) => Poll::Pending,
            ready => Poll::Ready(ready.map(drop)),
        });
        tokio::select! {
            arrived = arrived => arrived,
            () = self.0.short_of_credit.notified() => Ok(()),
        }
    }

    async fn receive(&self, demand: Demand) -> Result<Vec<Incoming>> {
        match demand.lane {
            Lane::Main => self.0.receive(demand).await,
            Lane::Suspect => in_background(self.0.clone().receive_suspect()).await,
        }
    }

    async fn has_suspects(&self) -> Result<bool> {
        let shared = self.0.clone();
        let depth = in_background(async move {
            let mut declarer = shared.broker.declarer().await?;
            let depth = declarer.depth(&shared.lane_queue(Lane::Suspect)).await?;
            declarer.finish();
            Ok(depth)
        });
        Ok(depth.await?.is_some_and(|depth| depth > 0))
    }

    async fn set_window(&self, window: Window) -> Result<()> {
        self.0.set_window(window).await
    }

    async fn settle(&self, batch: &mut Vec<Settlement>) -> Result<()> {
        self.0.settle(batch).await?;
        let state = self.0.state.lock();
        batch.retain(|settlement| state.ledger.holds(settlement.tag));
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.0.set_window(Window::CLOSED).await?;
        let held = self.0.state.lock().ledger.tags();
        self.0.hand_back(held, true).await?;
        let active_at = self.0.state.lock().active_at;
        tokio::time::sleep(
            active_at.map_or(Duration::ZERO, |at| LAST_ACKS.saturating_sub(at.elapsed())),
        )
        .await;
        self.0.channel.close(200, short("closed")).await.map_err(|error| self.0.failure(error))
    }
}
