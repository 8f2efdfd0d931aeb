use std::any::type_name;
use std::fmt;
use std::time::Duration;

use postrider_core::{Error, Message, Result};
use postrider_syntax::name::{self, MAX_BYTES};

use super::context::Settings;
use super::monitor::Reporter;
use super::plan::{self, QueuePlan};
use super::signals::StopSignals;
use super::{Health, Worker, lifecycle};
use crate::handler::{ConsumerSpec, Registration, States};
use crate::{Bus, Consumer, Handler, PoisonHandler};

/// A worker that has not started yet. A bad value makes [`start`](Self::start) fail.
#[must_use = "a worker does nothing until it is started or run"]
pub struct WorkerBuilder {
    settings: Settings,
    states: States,
    consumers: Vec<ConsumerSpec>,
    auto_subscribe: bool,
    reporter: Option<Reporter>,
    mistake: Option<String>,
}

impl WorkerBuilder {
    pub(crate) fn new(bus: Bus, name: String) -> Self {
        let settings = Settings::new(bus, name);
        let (states, consumers) = Default::default();
        Self { settings, states, consumers, auto_subscribe: false, reporter: None, mistake: None }
    }

    /// Gives handlers a value, which they take as `State<T>`. There is one for each type.
    pub fn state<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        if !self.states.insert(value) {
            let name = type_name::<T>();
            self.mistake =
                Some(format!("it has two states of the type `{name}`; wrap one in a new type"));
        }
        self
    }

    /// Takes every `#[handler]` in the program whose `worker` option is absent or is this name.
    pub fn auto_subscribe(mut self) -> Self {
        self.auto_subscribe = true;
        self
    }

    /// Takes one handler function, with its `#[handler]` options if it has any.
    pub fn handler<M: Message, A, H: Handler<M, A>>(self, handler: H) -> Self {
        let registered = Registration::of(handler.clone().into_callable().function);
        let path = registered.map_or(type_name::<H>(), |registration| registration.path);
        let name = path.trim_end_matches("::{{closure}}").rsplit("::").next().unwrap_or(path);
        let name = &name[..name.floor_char_boundary(MAX_BYTES)];
        self.consumer(Consumer::new().handle(name, handler))
    }

    /// Takes a consumer that was put together at run time.
    pub fn consumer<M: Message>(mut self, consumer: Consumer<M>) -> Self {
        self.consumers.push(consumer.into_spec());
        self
    }

    /// Sets who decides what becomes of poison messages. By default they are dead-lettered.
    pub fn on_poison(mut self, handler: impl PoisonHandler) -> Self {
        self.settings.on_poison = Some(Box::new(handler));
        self
    }

    /// Sets how long a shutdown waits for running handlers. The default is 25 seconds.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.settings.grace = grace;
        self
    }

    /// Sets how soon this worker's messages come back if it dies: from 1 second to 1 day. The
    /// default is 30 seconds. While it lives, handlers may run for longer.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// Sets what this worker goes by in dead letters, error reports and its health. The default is
    /// the host's name.
    pub fn host_id(mut self, id: impl Into<String>) -> Self {
        self.settings.host = id.into();
        self
    }

    /// Has `callback` called with the worker's health this often, and at once when a consumer's loop
    /// is found dead or stalled.
    pub fn on_health<F: Future<Output = ()> + Send + 'static>(
        mut self,
        every: Duration,
        callback: impl FnOnce(Health) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let callback = Box::new(move |health| Box::pin(callback.clone()(health)) as _);
        self.reporter = Some(Reporter { every, callback });
        self
    }

    /// Sets how long a consumer's loop may stand still before it is started again: 1 second or more.
    /// The default is 1 minute, which is longer than any call to a server may take.
    pub fn stall_after(mut self, time: Duration) -> Self {
        self.settings.stall_after = time;
        self
    }

    /// Sets how long a message that has no handler is deferred, in case a newer worker is being
    /// rolled out, before it is dead-lettered. The default is 15 minutes.
    pub fn keep_unhandled_for(mut self, patience: Duration) -> Self {
        self.settings.keep_unhandled_for = patience;
        self
    }

    /// Creates the worker's queues and bindings, and consumes nothing. It needs no state.
    pub async fn declare(self) -> Result<()> {
        let queues = self.plan()?;
        lifecycle::declare(&self.settings.bus, &queues).await
    }

    /// Starts the worker. When this returns, its queues are bound and it is consuming.
    pub async fn start(self) -> Result<Worker> {
        let queues = self.plan()?;
        let complete = queues.iter().try_for_each(|queue| queue.routes.check_needs(&self.states));
        complete.map_err(|cause| self.refusal(&cause))?;
        lifecycle::start(self.settings, self.states, queues, self.reporter).await
    }

    /// Runs the worker until SIGINT or SIGTERM, then shuts it down. A second signal cuts the
    /// grace period short.
    pub async fn run(self) -> Result<()> {
        let mut signals = StopSignals::listen()?;
        let worker = tokio::select! {
            started = self.start() => started?,
            () = signals.next() => return Ok(()),
        };
        worker.run_on(signals).await
    }

    /// Runs the worker until `stop` completes, then shuts it down.
    pub async fn run_until(self, stop: impl Future) -> Result<()> {
        self.start().await?.run_until(stop).await
    }

    /// Has it fail to start, for this cause.
    pub(crate) fn refused(self, cause: Option<String>) -> Self {
        Self { mistake: cause, ..self }
    }

    fn plan(&self) -> Result<Vec<QueuePlan>> {
        let Settings { name, bus, .. } = &self.settings;
        let queues = self
            .check()
            .and_then(|()| plan::make(name, self.consumers.clone(), self.auto_subscribe, bus))
            .map_err(|cause| self.refusal(&cause))?;
        let can = &bus.shared.capabilities;
        for QueuePlan { spec, filter, routes, has_own_arguments, .. } in &queues {
            can.require("requests", !routes.requests().is_empty(), can.replies)?;
            can.require("queue arguments", *has_own_arguments, can.queue_arguments)?;
            can.require("filters", filter.is_some(), can.columns)?;
            can.require("exchanges", !spec.bindings.is_empty(), can.exchanges)?;
            can.require("priorities", spec.prioritized, can.priorities)?;
        }
        Ok(queues)
    }

    fn check(&self) -> Result<(), String> {
        name::check_label("worker", &self.settings.name)?;
        let lease = self.settings.lease;
        if !(Duration::from_secs(1)..=Duration::from_secs(24 * 3600)).contains(&lease) {
            return Err(format!("the lease is {lease:?}, and must be from 1 second to 1 day"));
        }
        if self.settings.stall_after < Duration::from_secs(1) {
            return Err("`stall_after` must be 1 second or more".into());
        }
        if self.reporter.as_ref().is_some_and(|reporter| reporter.every.is_zero()) {
            return Err("the time between health reports is zero".into());
        }
        name::check_label("host", &self.settings.host)
            .map_err(|cause| format!("for `host_id`, {cause}"))?;
        self.mistake.clone().map_or(Ok(()), Err)
    }

    fn refusal(&self, cause: &str) -> Error {
        let name = postrider_syntax::quoted(&self.settings.name);
        Error::invalid(format!("the worker {name} cannot start: {cause}"))
    }
}

impl fmt::Debug for WorkerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerBuilder").field("name", &self.settings.name).finish_non_exhaustive()
    }
}
