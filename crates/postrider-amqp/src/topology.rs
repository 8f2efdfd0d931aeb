//! Creates what is missing on the broker, and leaves alone what someone else has declared.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, ExchangeKind};
use postrider_core::transport::{self, Layout, QueueArgument, QueueSpec};
use postrider_core::{Envelope, Error, ErrorKind, Result};

use crate::broker::Broker;
use crate::delay::{Class, TOP_LEVEL};
use crate::error::{NOT_FOUND, PRECONDITION_FAILED, convert, reply_code};
use crate::interop::easynetq::errors;
use crate::link::Live;
use crate::names::{self, SINK, short};
use crate::replies;
use crate::settings::{DeadLetters, Declare, QueueType};
use crate::values::{number, table, text};

/// Something that must hold before a message is published. Names are the broker's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Need {
    /// A user's queue.
    Queue(String, Shape),
    /// One of the queues that we keep beside a user's.
    SideQueue(String),
    /// An exchange, which is only looked for: with none, there is no binding either.
    Exchange(String),
    DelayLevels {
        class: Class,
        top: u32,
    },
    DelayToQueue(String),
    DelayToExchange(String),
    /// That a reply queue is bound to the exchange, under its own name.
    ReplyThrough {
        exchange: String,
        address: String,
    },
    /// That this account has published to the exchange, and was not refused.
    Welcome(String),
}

/// What a user's queue is like, if it has to be created.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub prioritized: bool,
    /// Those that another program declares it with, in place of ours.
    pub arguments: Option<BTreeMap<String, QueueArgument>>,
}

impl Shape {
    pub fn new(prioritized: bool, layout: Option<&Layout>) -> Self {
        let arguments = layout.and_then(|layout| layout.arguments.clone());
        // Whether their queue orders by priority is theirs to say.
        Self { prioritized: prioritized && arguments.is_none(), arguments }
    }

    pub fn of(spec: &QueueSpec) -> Self {
        Self::new(spec.prioritized, Some(&spec.layout))
    }

    /// That of a queue with no arguments.
    pub fn plain() -> Self {
        Self::new(false, Some(&Layout::foreign([])))
    }
}

/// Declares on a channel that is replaced whenever a refusal has closed it.
pub struct Declarer<'a> {
    broker: &'a Broker,
    live: Arc<Live>,
    channel: Channel,
}

impl Broker {
    pub async fn declarer(&self) -> Result<Declarer<'_>> {
        let live = self.control.live().await?;
        Ok(Declarer { broker: self, channel: live.channel().await?, live })
    }

    /// Whether the need is met, after creating what can be. `publisher` remembers it if so.
    pub async fn ensure(&self, publisher: &Live, need: &Need) -> Result<bool> {
        // Nothing tells when a part of a delay's way is deleted, so it is looked at again and again.
        let trusted_for = match need {
            Need::DelayToExchange(_) => Duration::ZERO,
            Need::DelayLevels { .. } | Need::DelayToQueue(_) => Duration::from_secs(5),
            _ => Duration::MAX,
        };
        if publisher.known.lock().get(need).is_some_and(|since| since.elapsed() < trusted_for) {
            return Ok(true);
        }
        let mut declarer = self.declarer().await?;
        let is_met = declarer.meet(need).await.inspect_err(|_| publisher.known.lock().clear())?;
        declarer.finish();
        if is_met {
            let mut known = publisher.known.lock();
            // Names with placeholders have no end, and forgetting costs only a look.
            if known.len() >= 10_000 {
                known.clear();
            }
            known.insert(need.clone(), Instant::now());
        }
        Ok(is_met)
    }
}

impl Declarer<'_> {
    /// Gives the channel back. If this is not reached, the channel closes instead.
    pub fn finish(self) {
        self.live.reuse(self.channel);
    }

    pub async fn worker_queue(&mut self, spec: &QueueSpec) -> Result<()> {
        let queue = self.broker.qualify(&spec.name);
        self.user_queue(&queue, &Shape::of(spec)).await?;
        self.quorum_queue(&names::dead(&queue), &[]).await?;
        self.quorum_queue(&names::suspects(&queue), &[]).await?;
        if self.broker.settings.dead_letters == DeadLetters::EasyNetQ {
            self.user_queue(&self.broker.qualify(errors::QUEUE), &Shape::plain()).await?;
        }
        self.quorum_queue(&names::pause(&queue), &[]).await?;
        let is_ahead = self.broker.settings.declare != Declare::Needed;
        for binding in &spec.bindings {
            let exchange = self.broker.qualify(&binding.exchange);
            let mirror = names::mirror(&exchange);
            if !self.has_exchange(&exchange).await? {
                let kind =
                    match spec.exchange_kinds.iter().find(|(name, _)| *name == binding.exchange) {
                        Some((_, transport::ExchangeKind::Direct)) => ExchangeKind::Direct,
                        Some((_, transport::ExchangeKind::Fanout)) => ExchangeKind::Fanout,
                        _ => ExchangeKind::Topic,
                    };
                self.exchange(&exchange, kind, None).await?;
            }
            self.bind_queue(&exchange, &queue, &binding.pattern, table([])).await?;
            if self.may_declare() {
                self.sink().await?;
                self.exchange(&mirror, ExchangeKind::Topic, None).await?;
                self.bind_queue(&mirror, SINK, &binding.pattern, on_behalf_of(&queue)).await?;
            }
            if is_ahead {
                self.delay_to_exchange(&exchange).await?;
            }
        }
        if is_ahead { self.delay_to_queue(&queue).await } else { Ok(()) }
    }

    /// Creates or checks every delay level, in the modes where none is created on demand.
    pub async fn levels_ahead(&mut self) -> Result<()> {
        if self.broker.settings.declare != Declare::Needed {
            self.delay_levels(Class::Normal, TOP_LEVEL).await?;
            self.delay_levels(Class::High, TOP_LEVEL).await?;
        }
        Ok(())
    }

    /// How many messages are ready in the queue, or `None` if there is no such queue.
    pub async fn depth(&mut self, queue: &str) -> Result<Option<u64>> {
        Ok(self.depth_and_consumers(queue).await?.map(|(depth, _)| depth))
    }

    pub async fn depth_and_consumers(&mut self, queue: &str) -> Result<Option<(u64, u32)>> {
        let passive = QueueDeclareOptions::default().passive();
        let found = self.channel().await?.queue_declare(short(queue), passive, table([])).await;
        Ok(if_found(found)?.map(|queue| (queue.message_count().into(), queue.consumer_count())))
    }

    /// Whether the queue is known to be neither one of ours nor a classic one with no limit.
    pub async fn may_limit_deliveries(&mut self, queue: &str) -> Result<bool> {
        if !self.may_declare() || self.depth(queue).await?.is_none() {
            return Ok(false);
        }
        let classic = ("x-queue-type", text("classic"));
        for arguments in [table(quorum()), table([classic])] {
            // Only a classic queue has priorities, or is not durable.
            let may_be_quorum = |complaint: String| {
                complaint.contains("arg 'x-") && !complaint.contains("'x-max-priority'")
            };
            if !self.create(queue, arguments).await?.is_err_and(|it| may_be_quorum(it.to_string()))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Deletes the ready messages of a queue, if there is one. Returns how many.
    pub async fn purge(&mut self, queue: &str) -> Result<u64> {
        let purged = self.channel().await?.queue_purge(short(queue), Default::default()).await;
        Ok(if_found(purged)?.unwrap_or(0).into())
    }

    /// Whether the broker might delete the queue when its last consumer is cancelled. It fails for a
    /// stream, where each new consumer would skip to the end, and each copy would reach every reader.
    pub async fn may_auto_delete(&mut self, queue: &str, shape: &Shape) -> Result<bool> {
        if !self.may_declare() {
            return Ok(true);
        }
        // The broker compares the flags before the arguments, and names the first that differs.
        let differs = self.create(queue, self.arguments(shape)).await?.err();
        let Some(complaint) = differs.map(|error| error.to_string()) else { return Ok(false) };
        if !complaint.contains("arg 'x-") {
            return Ok(true);
        }
        let as_stream = self.create(queue, table([("x-queue-type", text("stream"))])).await?;
        let only_streams_have = |error: lapin::Error| {
            ["'x-max-age'", "'x-stream-"].iter().any(|name| error.to_string().contains(name))
        };
        if as_stream.map_or_else(only_streams_have, |()| true) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("{queue:?} is a stream, and a worker needs a queue"),
            ));
        }
        Ok(false)
    }

    /// A queue of our own.
    pub async fn quorum_queue(&mut self, name: &str, more: &[(&str, AMQPValue)]) -> Result<()> {
        if !self.may_declare() {
            return self.depth(name).await?.map(drop).ok_or_else(|| missing("queue", name));
        }
        let arguments = table(quorum().into_iter().chain(more.iter().cloned()));
        self.create(name, arguments).await?.map_err(|error| match reply_code(&error) {
            Some(PRECONDITION_FAILED) => clash(name, "Postrider keeps this name for itself", error),
            _ => refused(error),
        })
    }

    pub async fn exchange(
        &mut self,
        name: &str,
        kind: ExchangeKind,
        alternate: Option<&str>,
    ) -> Result<()> {
        if !self.may_declare() {
            return self
                .has_exchange(name)
                .await?
                .then_some(())
                .ok_or_else(|| missing("exchange", name));
        }
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        let arguments = table(alternate.map(|alternate| ("alternate-exchange", text(alternate))));
        self.channel()
            .await?
            .exchange_declare(short(name), kind, options, arguments)
            .await
            .map_err(refused)
    }

    pub async fn bind_queue(
        &mut self,
        from: &str,
        to: &str,
        key: &str,
        when: FieldTable,
    ) -> Result<()> {
        if !self.may_declare() {
            return Ok(());
        }
        let binding = self.channel().await?.queue_bind(
            short(to),
            short(from),
            short(key),
            Default::default(),
            when,
        );
        binding.await.map_err(refused)
    }

    pub async fn bind_exchange(&mut self, from: &str, to: &str, when: FieldTable) -> Result<()> {
        if !self.may_declare() {
            return Ok(());
        }
        let binding = self.channel().await?.exchange_bind(
            short(to),
            short(from),
            short(""),
            Default::default(),
            when,
        );
        binding.await.map_err(refused)
    }

    async fn meet(&mut self, need: &Need) -> Result<bool> {
        match need {
            Need::Exchange(name) => return self.has_exchange(name).await,
            Need::Welcome(_) => return Ok(false),
            Need::Queue(name, shape) => self.user_queue(name, shape).await?,
            Need::ReplyThrough { exchange, address } => {
                replies::bind(self.broker, exchange, address).await?
            }
            Need::SideQueue(name) => self.quorum_queue(name, &[]).await?,
            Need::DelayLevels { class, top } => self.delay_levels(*class, *top).await?,
            Need::DelayToQueue(queue) => self.delay_to_queue(queue).await?,
            Need::DelayToExchange(exchange) => self.delay_to_exchange(exchange).await?,
        }
        Ok(true)
    }

    /// A queue that exists is used as it is, unless it is known not to order by priority.
    pub async fn user_queue(&mut self, name: &str, shape: &Shape) -> Result<()> {
        let (exists, prioritized) = (self.depth(name).await?.is_some(), shape.prioritized);
        match (exists, self.may_declare()) {
            (false, false) => return Err(missing("queue", name)),
            (true, may_declare) if !(may_declare && prioritized) => return Ok(()),
            _ => {}
        }
        let Err(error) = self.create(name, self.arguments(shape)).await? else {
            return Ok(());
        };
        let complaint = error.to_string();
        let is_plain =
            complaint.contains("'x-max-priority'") && complaint.contains("current is none");
        let is_quorum = complaint.contains("'quorum'") || complaint.contains("'x-delivery-limit'");
        match reply_code(&error) {
            Some(PRECONDITION_FAILED)
                if prioritized && (is_plain || is_quorum) && !self.quorum_has_priorities() =>
            {
                Err(clash(
                    name,
                    "a message type binds `Priority`, which this queue would ignore",
                    error,
                ))
            }
            Some(PRECONDITION_FAILED) if complaint.contains("inequivalent") => {
                if prioritized && !complaint.contains("'x-max-priority'") {
                    tracing::warn!(
                        queue = name,
                        "the broker does not tell whether this queue orders by priority"
                    );
                }
                Ok(())
            }
            _ if exists => Ok(()),
            _ => Err(refused(error)),
        }
    }

    fn arguments(&self, &Shape { prioritized, ref arguments }: &Shape) -> FieldTable {
        if let Some(arguments) = arguments {
            let write = |value: &QueueArgument| match value {
                QueueArgument::Text(value) => text(value),
                QueueArgument::Integer(number) => AMQPValue::LongLongInt(*number),
                QueueArgument::Bool(yes) => AMQPValue::Boolean(*yes),
            };
            return table(arguments.iter().map(|(name, value)| (&**name, write(value))));
        }
        let wants_quorum = self.broker.settings.queue_type == QueueType::Quorum;
        if wants_quorum && (!prioritized || self.quorum_has_priorities()) {
            return table(quorum());
        }
        let priorities = prioritized.then(|| ("x-max-priority", number(Envelope::TOP_RANK.into())));
        table([("x-queue-type", text("classic"))].into_iter().chain(priorities))
    }

    fn quorum_has_priorities(&self) -> bool {
        self.live.version >= (4, 3)
    }

    async fn create(&mut self, name: &str, arguments: FieldTable) -> Result<lapin::Result<()>> {
        let creating = self.channel().await?.queue_declare(
            short(name),
            QueueDeclareOptions::durable(),
            arguments,
        );
        Ok(creating.await.map(drop))
    }

    async fn has_exchange(&mut self, name: &str) -> Result<bool> {
        let passive = ExchangeDeclareOptions { passive: true, ..Default::default() };
        let asking = self.channel().await?.exchange_declare(
            short(name),
            ExchangeKind::Topic,
            passive,
            table([]),
        );
        Ok(if_found(asking.await)?.is_some())
    }

    fn may_declare(&self) -> bool {
        self.broker.settings.declare != Declare::Nothing
    }

    async fn channel(&mut self) -> Result<&Channel> {
        if !self.channel.status().connected() {
            self.channel = self.live.channel().await?;
        }
        Ok(&self.channel)
    }
}

/// Makes a mirror's binding this queue's own, so that removing it leaves the others'.
pub fn on_behalf_of(queue: &str) -> FieldTable {
    table([("queue", text(queue))])
}

/// RabbitMQ 4 drops a message after 20 deliveries, and 3.10 reads -1 as a limit of none at all.
fn quorum() -> [(&'static str, AMQPValue); 2] {
    [("x-queue-type", text("quorum")), ("x-delivery-limit", number(1_000_000))]
}

fn if_found<T>(result: lapin::Result<T>) -> Result<Option<T>> {
    match result {
        // A classic queue whose node is down is "not found" too, and must not count as empty.
        Err(error)
            if reply_code(&error) == Some(NOT_FOUND) && error.to_string().contains("- no ") =>
        {
            Ok(None)
        }
        other => other.map(Some).map_err(convert),
    }
}

fn refused(error: lapin::Error) -> Error {
    match convert(error) {
        error if error.kind() == ErrorKind::Denied => Error::new(
            ErrorKind::Denied,
            format!(
                "{error}; an account with no right to configure needs `declare=none` in the URL"
            ),
        ),
        error => error,
    }
}

fn missing(kind: &str, name: &str) -> Error {
    let cause = format!(
        "the {kind} {name:?} does not exist, and the URL says `declare=none`; run the worker's \
         `declare()` once with `declare=all`, from an account that may configure"
    );
    Error::new(ErrorKind::Refused, cause)
}

fn clash(queue: &str, why: &str, error: lapin::Error) -> Error {
    let cause = format!(
        "the queue {queue:?} exists with other arguments, and {why}; drain and delete it, or use \
         a queue with another name ({})",
        convert(error)
    );
    Error::new(ErrorKind::Refused, cause)
}
