use std::any::{Any, TypeId};

use postrider_core::Message;

use super::{Consumer, ConsumerSpec, Handler};

/// What `#[handler]` leaves beside a function.
pub struct Registration {
    /// The function's own type.
    pub function: fn() -> TypeId,
    /// Its module path and name.
    pub path: &'static str,
    /// The only worker that it is for.
    pub worker: Option<&'static str>,
    /// A consumer that has the function and its options.
    pub consumer: fn() -> ConsumerSpec,
}

/// What the compiler knows of a `#[handler]` function. It is asked in one place, so that a function
/// that is no handler gets one error.
pub struct Annotated<M> {
    /// Whether its message is a request that it would not answer.
    pub lacks_reply: bool,
    /// Adds the function to a consumer, under a name.
    pub add: fn(Consumer<M>, &str, &dyn Any) -> Consumer<M>,
}

impl<M: Message> Annotated<M> {
    /// Looks at a function.
    pub const fn handler<A, H: Handler<M, A>>(_: &H) -> Self {
        Self {
            lacks_reply: M::DESCRIPTION.is_request && H::IS_SILENT,
            add: |consumer, name, function| match function.downcast_ref::<H>() {
                Some(function) => {
                    consumer.with_handler(name.into(), function.clone().into_callable())
                }
                None => consumer,
            },
        }
    }
}

inventory::collect!(Registration);

impl Registration {
    /// Every `#[handler]` in the program, in an order that does not depend on the linker.
    pub(crate) fn all() -> Vec<&'static Self> {
        let mut all: Vec<_> = inventory::iter::<Self>().collect();
        all.sort_by_key(|registration| registration.path);
        all
    }

    pub(crate) fn of(function: Option<TypeId>) -> Option<&'static Self> {
        inventory::iter::<Self>().find(|registration| Some((registration.function)()) == function)
    }
}
