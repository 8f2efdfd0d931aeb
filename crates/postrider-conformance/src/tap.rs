//! Sits between a bus and a real transport, to cut the line or to break the transport on purpose.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use postrider::transport::{
    Action, Admin, Capabilities, Condition, Demand, Incoming, Outgoing, Published, QueueSpec,
    ReplyQueue, Settlement, Subscription, Transport, Window,
};
use postrider::{Bus, Error, Result, UnixMillis};
use tokio::sync::watch;

use crate::cases::explode;

/// A way to break a transport, which the suite must notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    /// It removes a message as it hands it out.
    AcksEarly,
    /// It never removes a message that was acked.
    DropsAcks,
    /// It hands out each message twice.
    DeliversTwice,
    /// It holds nothing back.
    IgnoresDelays,
    /// It does not store the attempt count.
    ForgetsAttempts,
    /// It discards dead letters.
    LosesDeadLetters,
}

impl Defect {
    /// A bus that reaches the server of `bus` with this defect.
    pub fn on(self, bus: &Bus) -> Bus {
        Bus::from_transport(Tap::new(bus, Some(self)))
    }

    pub(crate) fn caught_by(self) -> &'static str {
        match self {
            Self::AcksEarly => "leases::a_running_message_stays_on_the_server",
            Self::DropsAcks | Self::DeliversTwice => "outcomes::an_acked_message_is_gone",
            Self::IgnoresDelays => "time::a_delay_is_never_early",
            Self::ForgetsAttempts => "outcomes::each_kind_of_failure_is_retried",
            Self::LosesDeadLetters => "outcomes::a_rejected_message_is_not_retried",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Line {
    Open,
    /// Calls fail without reaching the server.
    Cut,
    /// Calls wait.
    Frozen,
    /// Publishes reach the server, but their answers are lost.
    Deaf,
}

/// What can go wrong inside a transport's own code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wedge {
    ReceiveHangs,
    ReceivePanics,
    SettlePanics,
    /// The subscription never says that there are messages.
    WaitHangs,
}

type Inner = Arc<Mutex<Option<Arc<dyn Subscription>>>>;

#[derive(Clone)]
pub struct Tap(Arc<Shared>);

struct Shared {
    transport: Arc<dyn Transport>,
    defect: Option<Defect>,
    line: watch::Sender<Line>,
    subscriptions: Mutex<Vec<Inner>>,
    wedge: Mutex<Option<Wedge>>,
    publishes: AtomicUsize,
    received: AtomicUsize,
    refusals: AtomicUsize,
}

impl Tap {
    /// A bus that reaches the server of `bus` through a tap.
    pub fn on(bus: &Bus) -> (Bus, Self) {
        let tap = Self::new(bus, None);
        (Bus::from_transport(tap.clone()), tap)
    }

    fn new(bus: &Bus, defect: Option<Defect>) -> Self {
        let (subscriptions, wedge, publishes, received, refusals) = Default::default();
        let (transport, line) = (bus.transport().clone(), watch::Sender::new(Line::Open));
        Self(Arc::new(Shared {
            transport,
            defect,
            line,
            subscriptions,
            wedge,
            publishes,
            received,
            refusals,
        }))
    }

    pub fn set(&self, line: Line) {
        self.0.line.send_replace(line);
    }

    /// It strikes once, at the next such call; but `WaitHangs` lasts.
    pub fn wedge(&self, wedge: Wedge) {
        *self.0.wedge.lock() = Some(wedge);
    }

    /// To the server, this looks as if the process had died.
    pub fn die(&self) {
        self.set(Line::Cut);
        self.0.subscriptions.lock().drain(..).for_each(|inner| *inner.lock() = None);
    }

    /// How many batches were published.
    pub fn publishes(&self) -> usize {
        self.0.publishes.load(Ordering::SeqCst)
    }

    /// How many messages were received.
    pub fn received(&self) -> usize {
        self.0.received.load(Ordering::SeqCst)
    }

    /// How many calls failed because the line was cut.
    pub fn refusals(&self) -> usize {
        self.0.refusals.load(Ordering::SeqCst)
    }

    async fn pass(&self) -> Result<Line> {
        match self.0.line.subscribe().wait_for(|line| *line != Line::Frozen).await.as_deref() {
            Ok(Line::Cut) | Err(_) => {
                self.0.refusals.fetch_add(1, Ordering::SeqCst);
                Err(Error::unavailable("the line is cut"))
            }
            Ok(line) => Ok(*line),
        }
    }

    fn strikes(&self, wedge: Wedge) -> bool {
        self.0.wedge.lock().take_if(|set| *set == wedge).is_some()
    }

    fn has(&self, defect: Defect) -> bool {
        self.0.defect == Some(defect)
    }
}

#[async_trait]
impl Transport for Tap {
    fn capabilities(&self) -> Capabilities {
        self.0.transport.capabilities()
    }

    fn now(&self) -> UnixMillis {
        self.0.transport.now()
    }

    async fn declare(&self, queues: &[QueueSpec]) -> Result<()> {
        self.pass().await?;
        self.0.transport.declare(queues).await
    }

    async fn publish(&self, batch: &[Outgoing]) -> Result<Vec<Result<Published>>> {
        self.0.publishes.fetch_add(1, Ordering::SeqCst);
        let line = self.pass().await?;
        let mut batch = batch.to_vec();
        if self.has(Defect::IgnoresDelays) {
            batch.iter_mut().for_each(|message| message.delay = Duration::ZERO);
        }
        let answers = self.0.transport.publish(&batch).await;
        if line == Line::Deaf {
            return Err(Error::unavailable("the answer was lost").with_unknown_outcome());
        }
        answers
    }

    async fn subscribe(&self, queue: &QueueSpec, lease: Duration) -> Result<Box<dyn Subscription>> {
        self.pass().await?;
        let inner =
            Arc::new(Mutex::new(Some(self.0.transport.subscribe(queue, lease).await?.into())));
        self.0.subscriptions.lock().push(Arc::clone(&inner));
        Ok(Box::new(Tapped { tap: self.clone(), inner }))
    }

    async fn open_replies(&self, address: &str) -> Result<Box<dyn ReplyQueue>> {
        self.pass().await?;
        self.0.transport.open_replies(address).await
    }

    async fn reply(&self, batch: &[Outgoing]) -> Result<()> {
        self.pass().await?;
        self.0.transport.reply(batch).await
    }

    fn admin(&self) -> Option<&dyn Admin> {
        self.0.transport.admin()
    }
}

struct Tapped {
    tap: Tap,
    inner: Inner,
}

impl Tapped {
    async fn pass(&self) -> Result<Arc<dyn Subscription>> {
        let passed = self.tap.pass().await;
        let inner = self.inner.lock().clone().ok_or_else(Error::lease_lost)?;
        passed.map(|_| inner)
    }
}

#[async_trait]
impl Subscription for Tapped {
    async fn wait(&self) -> Result<()> {
        if *self.tap.0.wedge.lock() == Some(Wedge::WaitHangs) {
            return std::future::pending().await;
        }
        let mut line = self.tap.0.line.subscribe();
        let inner = self.pass().await?;
        tokio::select! {
            waited = inner.wait() => waited,
            _ = line.changed() => Ok(()),
        }
    }

    async fn receive(&self, demand: Demand) -> Result<Vec<Incoming>> {
        let mut messages = self.pass().await?.receive(demand).await?;
        self.tap.0.received.fetch_add(messages.len(), Ordering::SeqCst);
        if !messages.is_empty() && self.tap.strikes(Wedge::ReceiveHangs) {
            return std::future::pending().await;
        }
        if !messages.is_empty() && self.tap.strikes(Wedge::ReceivePanics) {
            explode("in the transport");
        }
        if self.tap.has(Defect::AcksEarly) {
            let ack = |message: &Incoming| Settlement { tag: message.tag, action: Action::Ack };
            self.pass().await?.settle(&mut messages.iter().map(ack).collect()).await?;
        }
        if self.tap.has(Defect::DeliversTwice) {
            let again =
                |first: &Incoming| Incoming::new(first.tag, first.lost, first.envelope.clone());
            messages = messages.iter().flat_map(|first| [again(first), again(first)]).collect();
        }
        Ok(messages)
    }

    async fn has_suspects(&self) -> Result<bool> {
        self.pass().await?.has_suspects().await
    }

    async fn set_filter(&self, condition: &Condition) -> Result<()> {
        self.pass().await?.set_filter(condition).await
    }

    async fn set_window(&self, window: Window) -> Result<()> {
        self.pass().await?.set_window(window).await
    }

    async fn settle(&self, batch: &mut Vec<Settlement>) -> Result<()> {
        if self.tap.strikes(Wedge::SettlePanics) {
            explode("in the transport");
        }
        batch.retain_mut(|Settlement { action, .. }| {
            match action {
                Action::Ack if self.tap.has(Defect::DropsAcks) => return false,
                Action::DeadLetter(_) if self.tap.has(Defect::LosesDeadLetters) => {
                    *action = Action::Ack
                }
                Action::Retry(envelope, _) if self.tap.has(Defect::ForgetsAttempts) => {
                    envelope.history = None;
                }
                _ => {}
            }
            true
        });
        self.pass().await?.settle(batch).await
    }

    async fn renew(&self) -> Result<()> {
        self.pass().await?.renew().await
    }

    async fn close(&self) -> Result<()> {
        self.pass().await?.close().await
    }
}
