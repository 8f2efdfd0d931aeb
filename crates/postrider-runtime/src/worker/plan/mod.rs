//! Works out a worker's queues from its consumers, and finds the conflicts among them.

mod draft;

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::time::Duration;

use postrider_core::DefaultRoute;
use postrider_core::transport::QueueSpec;
use postrider_syntax::name;

use self::draft::QueueDraft;
pub(super) use self::draft::check_concurrency;
use super::pool::Flow;
use super::routes::Routes;
use crate::handler::{ConsumerSpec, FilterSource, HandlerSpec, MessageType, Options, Registration};
use crate::{Bus, Retry};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct QueuePlan {
    pub spec: QueueSpec,
    pub flow: Flow,
    pub retry: Retry,
    /// Whether the policy was set for this very queue.
    pub has_own_retry: bool,
    /// The longest that an attempt may take, with its hooks and middleware.
    pub longest_attempt: Duration,
    pub filter: Option<FilterSource>,
    pub has_own_arguments: bool,
    pub routes: Routes,
}

type Planned<T> = Result<T, String>;

pub(super) fn make(
    worker: &str,
    mut consumers: Vec<ConsumerSpec>,
    auto_subscribe: bool,
    bus: &Bus,
) -> Planned<Vec<QueuePlan>> {
    if auto_subscribe {
        let found = unlisted(worker, &consumers);
        consumers.extend(found);
    }
    if consumers.is_empty() {
        return Err(no_handlers(auto_subscribe));
    }
    check_names_differ(&consumers)?;
    let (config, on) =
        (&bus.setup.config, |queue: &str, cause: &str| format!("on the queue {queue:?}, {cause}"));
    let mut queues = BTreeMap::<String, QueueDraft>::new();
    for consumer in consumers {
        let (consumer, own) = with_attributes(worker, consumer)?;
        let queue = queue_name(worker, &consumer, &own)?;
        let draft = queues
            .entry(queue.clone())
            .or_insert_with(|| QueueDraft::new(config, config.entries(worker, &queue)));
        draft.add(consumer, own).map_err(|cause| on(&queue, &cause))?;
    }
    config.check_queues(worker, &queues.keys().map(String::as_str).collect::<Vec<_>>())?;
    let plans = queues.into_iter().map(|(name, draft)| {
        let mut plan = draft.finish(&name).map_err(|cause| on(&name, &cause))?;
        // The middleware gets as long again.
        if !bus.setup.middleware.is_empty() {
            plan.longest_attempt = plan.longest_attempt.saturating_mul(2);
        }
        Ok(plan)
    });
    plans.collect()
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
    let foreign = message.description.convention.and_then(|convention| convention.queue(worker));
    let unnamed = |why| format!("`{name}` {why}, so its handler needs an explicit `queue`");
    let queue = match (&options.queue, message.description.route) {
        (Some(queue), _) => queue.clone(),
        (_, DefaultRoute::Queue(Some(queue))) => queue.into(),
        (_, DefaultRoute::Queue(None)) => return Err(unnamed("has a placeholder in its queue")),
        _ if foreign.is_some() => foreign.unwrap_or_default(),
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
