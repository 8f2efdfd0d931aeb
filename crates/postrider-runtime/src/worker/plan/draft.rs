//! Merges the options of one queue's consumers with each other, and with the configuration.

use std::time::Duration;

use postrider_core::transport::{Binding, ExchangeKind, QueueArgument, QueueSpec};
use postrider_core::{Convention, DefaultRoute, limits};
use postrider_syntax::{name, subject};

use super::{DEFAULT_TIMEOUT, Planned, QueuePlan, agree};
use crate::handler::{
    BindingSpec, Callable, ConsumerSpec, FilterSource, HandlerSpec, MessageType, Options,
    Registration,
};
use crate::worker::pool::Flow;
use crate::worker::routes::{Hook, PlannedHandler, Routes, Selector};
use crate::{Config, QueueConfig, Retry, RetryConfig};

const DEFAULT_CONCURRENCY: usize = 16;
const MAX_CONCURRENCY: usize = 50_000;
const DEFAULT_BATCH: (usize, Duration) = (100, Duration::from_secs(1));
const MAX_BATCH: (usize, Duration) = (10_000, Duration::from_secs(600));

pub(in crate::worker) fn check_concurrency(concurrency: usize) -> Planned<()> {
    if !(1..=MAX_CONCURRENCY).contains(&concurrency) {
        return Err(format!(
            "the concurrency is {concurrency}, and must be from 1 to {MAX_CONCURRENCY}"
        ));
    }
    Ok(())
}

/// One queue, while consumers are added to it.
pub(super) struct QueueDraft<'a> {
    config: &'a Config,
    /// The configuration's entries for this queue, of which the last wins.
    overrides: Vec<&'a QueueConfig>,
    spec: QueueSpec,
    /// Those that belong to the queue.
    options: Options,
    /// What the first handler has, and the others must have too.
    filter: Option<Option<FilterSource>>,
    takes_batches: Option<bool>,
    routes: Routes,
}

impl<'a> QueueDraft<'a> {
    pub fn new(config: &'a Config, overrides: Vec<&'a QueueConfig>) -> Self {
        let (spec, options, filter, takes_batches, routes) = Default::default();
        Self { config, overrides, spec, options, filter, takes_batches, routes }
    }

    pub fn add(&mut self, consumer: ConsumerSpec, own: Vec<Options>) -> Planned<()> {
        let ConsumerSpec { message, options: shared, handlers } = consumer;
        self.spec.columns.extend(message.columns.iter().cloned());
        self.spec.prioritized |= message.description.prioritized;
        self.options.arguments.extend(shared.arguments.iter().cloned());
        let layout = message.description.convention.map(Convention::layout).unwrap_or_default();
        self.set_arguments(layout.arguments.clone())?;
        for (HandlerSpec { name, call }, mut own) in handlers.into_iter().zip(own) {
            name::check_label("handler", &name)?;
            agree("timeout", &mut own.timeout, &shared.timeout)?;
            let timeout =
                self.overridden(|entry| entry.timeout).or(own.timeout).or(self.config.timeout);
            let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
            if timeout.is_zero() {
                return Err(format!("the timeout of the handler `{name}` is zero"));
            }
            agree("filter", &mut own.filter, &shared.filter)?;
            agree("filter", &mut self.filter, &Some(own.filter.clone()))?;
            if *self.takes_batches.get_or_insert(call.is_batch()) != call.is_batch() {
                return Err(format!(
                    "some handlers take a `Batch` and some do not; give `{name}` a queue of its own"
                ));
            }
            self.set_options(&shared)?;
            self.set_options(&own)?;
            let selectors = self.bind(
                &message,
                layout.exchange_kind,
                [&own.bindings[..], &shared.bindings].concat(),
            )?;
            let route = self.routes.of(&message)?;
            let handler = PlannedHandler { index: 0, name: name.clone(), call, timeout, selectors };
            let owner = route.add(handler)?;
            for options in [&shared, &own] {
                add_hooks(&mut route.on_complete, &options.on_complete, owner, timeout)?;
                add_hooks(&mut route.on_timeout, &options.on_timeout, owner, timeout)?;
            }
            if route.on_timeout.iter().filter(|hook| hook.owners.contains(&owner)).count() > 1 {
                return Err(format!(
                    "the handler `{name}` has two `on_timeout` hooks, and one must decide"
                ));
            }
        }
        Ok(())
    }

    fn set_options(&mut self, options: &Options) -> Planned<()> {
        let merged = &mut self.options;
        agree("concurrency", &mut merged.concurrency, &options.concurrency)?;
        agree("rate_limit", &mut merged.rate_limit, &options.rate_limit)?;
        agree("batch_size", &mut merged.batch_size, &options.batch_size)?;
        agree("batch_wait", &mut merged.batch_wait, &options.batch_wait)?;
        agree("retry", &mut merged.retry, &options.retry)
    }

    fn set_arguments(
        &mut self,
        arguments: Option<impl IntoIterator<Item = (String, QueueArgument)>>,
    ) -> Planned<()> {
        let Some(arguments) = arguments else { return Ok(()) };
        let merged = self.spec.layout.arguments.get_or_insert_default();
        for (name, value) in arguments {
            name::check_label("queue argument", &name)?;
            agree(&name, &mut merged.insert(name.clone(), value.clone()), &Some(value))?;
        }
        Ok(())
    }

    fn overridden<T>(&self, value: impl Fn(&QueueConfig) -> Option<T>) -> Option<T> {
        self.overrides.iter().rev().find_map(|entry| value(entry))
    }

    /// Adds a handler's bindings to the queue, and returns what picks its messages.
    fn bind(
        &mut self,
        message: &MessageType,
        kind: ExchangeKind,
        mut wanted: Vec<BindingSpec>,
    ) -> Planned<Vec<Selector>> {
        if wanted.is_empty() && message.description.has_exchange() {
            wanted.push(BindingSpec::default());
        }
        let mut selectors = Vec::new();
        for BindingSpec { exchange, pattern } in wanted {
            let exchange = match (exchange, message.description.route) {
                (Some(exchange), _) => exchange,
                (None, DefaultRoute::Exchange(Some(exchange))) => exchange.into(),
                _ => {
                    let name = &message.name;
                    return Err(format!(
                        "`{name}` has no fixed exchange, so its handler must name one"
                    ));
                }
            };
            name::check_exchange(&exchange)?;
            pattern.iter().try_for_each(|pattern| subject::check("pattern", pattern))?;
            let pattern = pattern.as_deref().map(subject::normalize);
            let bound = pattern.clone().unwrap_or_else(|| message.description.pattern());
            let binding = Binding { exchange: exchange.clone(), pattern: bound };
            if !self.spec.bindings.contains(&binding) {
                self.spec.bindings.push(binding);
            }
            self.spec
                .exchange_kinds
                .extend((kind != ExchangeKind::Topic).then(|| (exchange.clone(), kind)));
            selectors.push(Selector { exchange, pattern });
        }
        Ok(selectors)
    }

    pub fn finish(mut self, name: &str) -> Planned<QueuePlan> {
        self.spec.name = name.into();
        let flow = self.flow()?;
        let has_own_arguments = !self.options.arguments.is_empty();
        self.set_arguments(has_own_arguments.then(|| self.options.arguments.clone()))?;
        let has_own_retry = self.options.retry.is_some()
            || self.overrides.iter().any(|entry| entry.retry != RetryConfig::default());
        let retry =
            self.options.retry.unwrap_or_else(|| Retry::default().configured(&self.config.retry));
        let retry =
            self.overrides.iter().fold(retry, |retry, entry| retry.configured(&entry.retry));
        retry.check()?;
        let (longest_attempt, filter) = (self.routes.longest_attempt(), self.filter.flatten());
        Ok(QueuePlan {
            spec: self.spec,
            flow,
            retry,
            has_own_retry,
            longest_attempt,
            filter,
            has_own_arguments,
            routes: self.routes,
        })
    }

    fn flow(&self) -> Planned<Flow> {
        let Options { concurrency, rate_limit, batch_size, batch_wait, .. } = self.options;
        let concurrency =
            self.overridden(|entry| entry.concurrency).or(concurrency).or(self.config.concurrency);
        let concurrency = concurrency.unwrap_or(DEFAULT_CONCURRENCY);
        check_concurrency(concurrency)?;
        let rate_limit = self.overridden(|entry| entry.rate_limit).or(rate_limit);
        if rate_limit.is_some_and(|(messages, period)| {
            messages == 0 || period.is_zero() || period > limits::DELAY
        }) {
            return Err(
                "a rate limit needs at least 1 message, and a period above zero and up to a year"
                    .into(),
            );
        }
        let (size, wait) =
            (batch_size.unwrap_or(DEFAULT_BATCH.0), batch_wait.unwrap_or(DEFAULT_BATCH.1));
        let (largest, longest) = MAX_BATCH;
        let most = rate_limit.map_or(size, |(messages, _)| size.min(messages as usize));
        let batch = (self.takes_batches == Some(true)).then_some((most, wait));
        match batch {
            None if batch_size.is_some() || batch_wait.is_some() => {
                Err("there are options for batches, but no handler takes a `Batch`".into())
            }
            _ if !(1..=largest).contains(&size) => {
                Err(format!("the batch size is {size}, and must be from 1 to {largest}"))
            }
            _ if wait > longest => {
                Err(format!("the batch wait is {wait:?}, and the limit is {longest:?}"))
            }
            _ => Ok(Flow { concurrency, batch, rate_limit }),
        }
    }
}

fn add_hooks(
    hooks: &mut Vec<Hook>,
    new: &[Callable],
    owner: usize,
    timeout: Duration,
) -> Planned<()> {
    for call in new {
        if let Some(Registration { path, .. }) = Registration::of(call.function) {
            return Err(format!("the hook `{path}` is a `#[handler]` too; remove that attribute"));
        }
        match hooks.iter_mut().find(|hook| hook.call.is_same(call)) {
            Some(hook) => hook.owners.push(owner),
            None => hooks.push(Hook { owners: vec![owner], call: call.clone(), timeout }),
        }
    }
    Ok(())
}
