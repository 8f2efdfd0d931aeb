//! Works out a worker's queues from its consumers, and finds the conflicts among them.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::time::Duration;

use postrider_core::DefaultRoute;
use postrider_core::transport::{Binding, QueueSpec};
use postrider_syntax::{name, subject};

use super::routes::{Hook, PlannedHandler, Routes, Selector};
use crate::Retry;
use crate::handler::{
    BindingSpec, Callable, ConsumerSpec, FilterSource, HandlerSpec, MessageType, Options,
    Registration,
};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const DEFAULT_CONCURRENCY: usize = 16;
const MAX_CONCURRENCY: usize = 50_000;

pub(super) struct QueuePlan {
    pub spec: QueueSpec,
    pub concurrency: usize,
    pub retry: Retry,
    pub filter: Option<FilterSource>,
    pub routes: Routes,
}

type Planned<T> = Result<T, String>;

pub(super) fn make(
    worker: &str,
    mut consumers: Vec<ConsumerSpec>,
    auto_subscribe: bool,
) -> Planned<Vec<QueuePlan>> {
    if auto_subscribe {
        let found = unlisted(worker, &consumers);
        consumers.extend(found);
    }
    if consumers.is_empty() {
        return Err(no_handlers(auto_subscribe));
    }
    check_names_differ(&consumers)?;
    let mut queues = BTreeMap::<String, Draft>::new();
    for consumer in consumers {
        let (consumer, own) = with_attributes(worker, consumer)?;
        let queue = queue_name(worker, &consumer, &own)?;
        let draft = queues.entry(queue.clone()).or_default();
        draft.add(consumer, own).map_err(|cause| format!("on the queue {queue:?}, {cause}"))?;
    }
    Ok(queues.into_iter().map(|(name, draft)| draft.finish(name)).collect())
}

/// The `#[handler]` functions for this worker that were not given to it by hand. Their options
/// are left out here, and picked up as for any other.
fn unlisted(worker: &str, consumers: &[ConsumerSpec]) -> Vec<ConsumerSpec> {
    let listed = |registration: &Registration| {
        let mut handlers = consumers.iter().flat_map(|consumer| &consumer.handlers);
        handlers.any(|handler| handler.call.function == Some((registration.function)()))
    };
    let ours = Registration::all()
        .into_iter()
        .filter(|found| found.worker.is_none_or(|name| name == worker) && !listed(found));
    ours.map(|found| ConsumerSpec { options: Options::default(), ..(found.consumer)() }).collect()
}

fn no_handlers(auto_subscribe: bool) -> String {
    if !auto_subscribe {
        return "it has no handlers; add `.auto_subscribe()`, `.handler(..)` or `.consumer(..)`"
            .into();
    }
    let mut others: Vec<_> = Registration::all().iter().filter_map(|found| found.worker).collect();
    others.sort_unstable();
    others.dedup();
    let others = if others.is_empty() {
        String::new()
    } else {
        format!(" (there are some for the workers {})", others.join(", "))
    };
    format!(
        "it has no handlers, as no `#[handler]` is meant for it{others}; if they are in a crate \
         that the program never names, link it with `use that_crate as _;`"
    )
}

fn check_names_differ(consumers: &[ConsumerSpec]) -> Planned<()> {
    let mut owners = HashMap::<&str, &MessageType>::new();
    for ConsumerSpec { message, .. } in consumers {
        name::check_label("message", &message.name)?;
        for name in message.names() {
            let owner = owners.entry(name).or_insert(message);
            if owner.id != message.id {
                let (one, other) = (owner.rust_name, message.rust_name);
                return Err(format!(
                    "the types `{one}` and `{other}` both have the name {name:?}; give one another \
                     with `#[message(name = \"..\")]`"
                ));
            }
        }
    }
    Ok(())
}

/// Adds the `#[handler]` options of a consumer's functions. The queue is the whole consumer's;
/// the rest is returned for each handler.
fn with_attributes(
    worker: &str,
    mut consumer: ConsumerSpec,
) -> Planned<(ConsumerSpec, Vec<Options>)> {
    if consumer.handlers.is_empty() {
        return Err(format!("the consumer of `{}` has no handler", consumer.message.name));
    }
    let mut own = Vec::new();
    for HandlerSpec { name, call } in &consumer.handlers {
        let registration = Registration::of(call.function);
        if let Some(other) = registration.and_then(|found| found.worker).filter(|w| *w != worker) {
            return Err(format!("the handler `{name}` is meant for the worker {other:?}"));
        }
        let options = registration.map(|found| (found.consumer)().options).unwrap_or_default();
        agree("queue", &mut consumer.options.queue, &options.queue)
            .map_err(|cause| format!("for the handler `{name}`, {cause}"))?;
        own.push(options);
    }
    Ok((consumer, own))
}

fn queue_name(worker: &str, consumer: &ConsumerSpec, own: &[Options]) -> Planned<String> {
    let ConsumerSpec { message, options, .. } = consumer;
    let is_bound = own.iter().chain([options]).any(|options| !options.bindings.is_empty());
    let name = &message.name;
    let unnamed = |why| format!("`{name}` {why}, so its handler needs an explicit `queue`");
    let queue = match (&options.queue, message.description.route) {
        (Some(queue), _) => queue.clone(),
        (_, DefaultRoute::Queue(Some(queue))) => queue.into(),
        (_, DefaultRoute::Queue(None)) => return Err(unnamed("has a placeholder in its queue")),
        _ if !message.description.aliases.is_empty() => {
            return Err(unnamed(
                "has an alias, and a queue named after it would strand the old one",
            ));
        }
        (_, DefaultRoute::Exchange(_)) => format!("{worker}.{name}"),
        (_, DefaultRoute::Open) if is_bound => format!("{worker}.{name}"),
        _ => name.to_string(),
    };
    name::check_queue(&queue)?;
    Ok(queue)
}

/// Sets an option that may be given several times, but only with one value.
fn agree<T: PartialEq + Clone + Debug>(
    what: &str,
    set: &mut Option<T>,
    new: &Option<T>,
) -> Planned<()> {
    match (&set, new) {
        (Some(old), Some(new)) if old != new => {
            return Err(format!("the `{what}` options conflict: {old:?} and {new:?}"));
        }
        (None, _) => set.clone_from(new),
        _ => {}
    }
    Ok(())
}

/// One queue, while consumers are added to it.
#[derive(Default)]
struct Draft {
    spec: QueueSpec,
    concurrency: Option<usize>,
    retry: Option<Retry>,
    /// That of the first handler, which the others must have too.
    filter: Option<Option<FilterSource>>,
    routes: Routes,
}

impl Draft {
    fn add(&mut self, consumer: ConsumerSpec, own: Vec<Options>) -> Planned<()> {
        let ConsumerSpec { message, options: shared, handlers } = consumer;
        self.spec.columns.extend(message.columns.iter().cloned());
        self.spec.prioritized |= message.description.prioritized;
        for (HandlerSpec { name, call }, mut own) in handlers.into_iter().zip(own) {
            name::check_label("handler", &name)?;
            agree("timeout", &mut own.timeout, &shared.timeout)?;
            let timeout = own.timeout.unwrap_or(DEFAULT_TIMEOUT);
            if timeout.is_zero() {
                return Err(format!("the timeout of the handler `{name}` is zero"));
            }
            agree("filter", &mut own.filter, &shared.filter)?;
            agree("filter", &mut self.filter, &Some(own.filter.clone()))?;
            self.set_options(&shared)?;
            self.set_options(&own)?;
            let selectors = self.bind(&message, [&own.bindings[..], &shared.bindings].concat())?;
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
        if let Some(bad) = options.concurrency.filter(|n| !(1..=MAX_CONCURRENCY).contains(n)) {
            return Err(format!(
                "the concurrency is {bad}, and must be from 1 to {MAX_CONCURRENCY}"
            ));
        }
        options.retry.iter().try_for_each(Retry::check)?;
        agree("concurrency", &mut self.concurrency, &options.concurrency)?;
        agree("retry", &mut self.retry, &options.retry)
    }

    /// Adds a handler's bindings to the queue, and returns what picks its messages.
    fn bind(
        &mut self,
        message: &MessageType,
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
            selectors.push(Selector { exchange, pattern });
        }
        Ok(selectors)
    }

    fn finish(mut self, name: String) -> QueuePlan {
        self.spec.name = name;
        QueuePlan {
            spec: self.spec,
            concurrency: self.concurrency.unwrap_or(DEFAULT_CONCURRENCY),
            retry: self.retry.unwrap_or_default(),
            filter: self.filter.flatten(),
            routes: self.routes,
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
