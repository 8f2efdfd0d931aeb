//! Which of a queue's handlers get a message.

use std::time::Duration;

use postrider_core::{Convention, Destination, Envelope};
use postrider_syntax::subject;

use crate::handler::{Callable, MessageType, Need, Registration, States};

/// One for each of a message's handlers, with no allocation for the usual number.
pub(super) type Few<T> = smallvec::SmallVec<T, 2>;

/// The handlers of one queue, by message type.
#[derive(Default)]
pub(super) struct Routes(Vec<TypeRoute>);

pub(super) struct TypeRoute {
    message: MessageType,
    handlers: Vec<PlannedHandler>,
    pub on_complete: Vec<Hook>,
    /// One at most for each handler.
    pub on_timeout: Vec<Hook>,
}

pub(super) struct PlannedHandler {
    /// Its place in its route.
    pub index: usize,
    /// What a stored message knows the handler by, so it is unique in its route.
    pub name: String,
    pub call: Callable,
    pub timeout: Duration,
    /// With none, it takes every message of its type.
    pub selectors: Vec<Selector>,
}

pub(super) struct Hook {
    /// The handlers that it was declared with. It has no say about the others.
    pub owners: Vec<usize>,
    pub call: Callable,
    pub timeout: Duration,
}

pub(super) struct Selector {
    pub exchange: String,
    /// With none, any subject will do.
    pub pattern: Option<String>,
}

impl Routes {
    /// The route for a type, which is added if it is new.
    pub fn of(&mut self, message: &MessageType) -> Result<&mut TypeRoute, String> {
        if let Some(index) = self.0.iter().position(|route| route.message.id == message.id) {
            return Ok(&mut self.0[index]);
        }
        if let Some(other) = self.untyped().filter(|_| message.is_untyped) {
            let (one, other) = (other.message.rust_name, message.rust_name);
            return Err(format!("`{one}` and `{other}` would both take every message"));
        }
        let index = self.0.len();
        let (handlers, on_complete, on_timeout) = Default::default();
        self.0.push(TypeRoute { message: message.clone(), handlers, on_complete, on_timeout });
        Ok(&mut self.0[index])
    }

    /// The route for a message, and the handlers in it that want the message. Never none.
    pub fn find(&self, envelope: &Envelope) -> Option<(&TypeRoute, Few<&PlannedHandler>)> {
        let typed = match (envelope.name.as_deref(), &self.0[..]) {
            (None | Some(""), [only]) => Some(only),
            (None, _) => None,
            (Some(name), all) => all.iter().find(|route| route.message.is_called(name)),
        };
        let wanting = |route| Some((route, TypeRoute::wanting(route, envelope)?));
        typed.and_then(wanting).or_else(|| self.untyped().and_then(wanting))
    }

    /// Checks that each handler and hook can be given its arguments.
    pub fn check_needs(&self, states: &States) -> Result<(), String> {
        for route in &self.0 {
            let hooks = route.on_complete.iter().chain(&route.on_timeout);
            let hook = format!("a hook of `{}`", route.message.name);
            for Hook { call, .. } in hooks {
                check_needs(&hook, call, states, true)?;
            }
            for PlannedHandler { name, call, .. } in &route.handlers {
                check_needs(&format!("the handler `{name}`"), call, states, false)?;
            }
        }
        Ok(())
    }

    /// The messages that a handler replies to.
    pub fn requests(&self) -> Vec<MessageType> {
        let answered =
            self.0.iter().filter(|route| route.handlers.iter().any(|handler| handler.call.replies));
        answered.map(|route| route.message.clone()).collect()
    }

    /// The longest that one message's handlers and hooks may take.
    pub fn longest_attempt(&self) -> Duration {
        let of = |route: &TypeRoute| {
            let handlers =
                route.handlers.iter().map(|handler| handler.timeout).max().unwrap_or_default();
            let hooks = route.on_complete.iter().chain(&route.on_timeout);
            hooks.map(|hook| hook.timeout).fold(handlers, Duration::saturating_add)
        };
        self.0.iter().map(of).max().unwrap_or_default()
    }

    fn untyped(&self) -> Option<&TypeRoute> {
        self.0.iter().find(|route| route.message.is_untyped)
    }
}

fn check_needs(who: &str, call: &Callable, states: &States, is_hook: bool) -> Result<(), String> {
    if is_hook && call.is_batch() {
        return Err(format!("{who} takes a batch, but hooks run for each message"));
    }
    if call.needs.iter().filter(|need| matches!(need, Need::Transaction)).count() > 1 {
        return Err(format!("{who} takes two transactions, which could not commit together"));
    }
    call.needs.iter().try_for_each(|need| match need {
        Need::State { id, name } if !states.contains(*id) && call.takes_transaction() => Err(format!(
            "{who} needs a `{name}` as state; its `Transaction` comes from `.state(pool)` and `.state(database.inbox(\"name\"))`"
        )),
        Need::State { id, name } if !states.contains(*id) => {
            Err(format!("{who} takes `State<{name}>`; give the worker one with `.state(..)`"))
        }
        Need::Delivery if call.is_batch() => {
            Err(format!("{who} takes a batch and a `Delivery`; each message has its own, in `batch.deliveries()`"))
        }
        Need::Transaction if is_hook || call.is_batch() => {
            Err(format!("{who} takes a `Transaction`, as only a handler of one message can; use `Inbox::admit`"))
        }
        Need::Transaction if call.replies => Err(format!(
            "{who} takes a `Transaction` and replies, but a request that is repeated would skip it and get \
             no reply; use `Inbox::admit`, and reply in either case"
        )),
        Need::Transaction => states.get::<crate::Inbox>().map_or(Ok(()), |inbox| {
            inbox.checked().map(drop).map_err(|error| format!("{who} takes a `Transaction`, but the worker's `Inbox` cannot be used: {error}"))
        }),
        Need::Completion if !is_hook => {
            Err(format!("{who} takes `Completion`, as only a hook can"))
        }
        _ => Ok(()),
    })
}

impl TypeRoute {
    pub fn convention(&self) -> Option<&'static dyn Convention> {
        self.message.description.convention
    }

    /// Returns the handler's index.
    pub fn add(&mut self, mut new: PlannedHandler) -> Result<usize, String> {
        new.index = self.handlers.len();
        let Some(old) = self.handlers.iter_mut().find(|old| old.name == new.name) else {
            self.handlers.push(new);
            return Ok(self.handlers.len() - 1);
        };
        if old.call.is_same(&new.call) && old.timeout == new.timeout {
            old.selectors.append(&mut new.selectors);
            return Ok(old.index);
        }
        // Functions of one name in different modules are told apart by their paths. Both change,
        // so that which is which does not depend on their order.
        let path = |handler: &PlannedHandler| Some(Registration::of(handler.call.function)?.path);
        match path(old).zip(path(&new)).filter(|(one, other)| one != other) {
            Some((one, other)) => (old.name, new.name) = (one.into(), other.into()),
            None => {
                let (message, name) = (&self.message.name, new.name);
                return Err(format!("`{message}` has two handlers with the name `{name}`"));
            }
        }
        self.add(new)
    }

    fn wanting(&self, envelope: &Envelope) -> Option<Few<&PlannedHandler>> {
        let Destination::Exchange(exchange) = &envelope.route.destination else {
            return Some(self.handlers.iter().collect());
        };
        // A message can come through bindings that someone else made between exchanges.
        let mut selectors = self.handlers.iter().flat_map(|handler| &handler.selectors);
        let is_foreign = !selectors.any(|selector| *exchange == selector.exchange);
        let fits = |Selector { exchange: bound, pattern }: &Selector| {
            (is_foreign || exchange == bound)
                && pattern.as_ref().is_none_or(|p| subject::matches(p, &envelope.route.subject))
        };
        let wanting = self
            .handlers
            .iter()
            .filter(|handler| handler.selectors.is_empty() || handler.selectors.iter().any(fits));
        Some(wanting.collect::<Few<_>>()).filter(|wanting| !wanting.is_empty())
    }
}
