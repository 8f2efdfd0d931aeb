use std::any::TypeId;

use super::ConsumerSpec;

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
