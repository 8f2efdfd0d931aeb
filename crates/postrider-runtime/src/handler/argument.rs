use std::any::{Any, TypeId, type_name};
use std::ops::{Deref, DerefMut};

use super::{Call, Completion, Delivery, Verdict};

/// A clone of the value of this type that was given to the worker's
/// [`state`](crate::WorkerBuilder::state).
#[derive(Clone, Copy, Debug, Default)]
pub struct State<T>(pub T);

/// What a handler may take after its message: [`State`], [`Delivery`], a SQL `Transaction` and, in
/// a hook, [`Completion`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an argument of a handler",
    note = "the message comes first; after it, take `postrider::State<T>` (not axum's), `Delivery` or `postrider::sql::Transaction` (not sqlx's)"
)]
pub trait Argument: Sized + Send + 'static {
    #[doc(hidden)]
    fn needs() -> Vec<Need>;
    /// An error ends the run before the handler starts.
    #[doc(hidden)]
    fn get(call: &mut Call) -> impl Future<Output = Result<Self, Verdict>> + Send;
}

/// Has the compiler point at a parameter that does not fit.
pub const fn is_argument<T: Argument>() {}

/// What must be there for an argument, which a worker checks when it starts.
#[derive(Clone, Copy)]
pub enum Need {
    /// A state.
    State {
        /// Its type.
        id: TypeId,
        /// That type's name.
        name: &'static str,
    },
    /// To be in a hook.
    Completion,
    /// To be in a run for one message.
    Delivery,
    /// To be in a handler of one message.
    Transaction,
}

/// A worker's state, one value of each type. There are few, so a list is quickest.
#[derive(Default)]
pub struct States(Vec<Box<dyn Any + Send + Sync>>);

impl States {
    /// Whether it was the first of its type.
    pub fn insert<T: Send + Sync + 'static>(&mut self, value: T) -> bool {
        let is_new = !self.contains(TypeId::of::<T>());
        self.0.push(Box::new(value));
        is_new
    }

    pub fn contains(&self, id: TypeId) -> bool {
        self.0.iter().any(|value| (**value).type_id() == id)
    }

    pub fn get<T: 'static>(&self) -> Option<&T> {
        self.0.iter().find_map(|value| value.downcast_ref())
    }
}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> Argument for State<T> {
    fn needs() -> Vec<Need> {
        vec![Need::State { id: TypeId::of::<T>(), name: type_name::<T>() }]
    }

    async fn get(call: &mut Call) -> Result<Self, Verdict> {
        call.delivery
            .states()
            .get()
            .cloned()
            .map(State)
            .ok_or_else(|| call.fail("a state is missing"))
    }
}

#[diagnostic::do_not_recommend]
impl Argument for Delivery {
    fn needs() -> Vec<Need> {
        vec![Need::Delivery]
    }

    async fn get(call: &mut Call) -> Result<Self, Verdict> {
        Ok(call.delivery.clone())
    }
}

#[diagnostic::do_not_recommend]
impl Argument for Completion {
    fn needs() -> Vec<Need> {
        vec![Need::Completion]
    }

    async fn get(call: &mut Call) -> Result<Self, Verdict> {
        call.completion.clone().ok_or_else(|| call.fail("only a hook has a completion"))
    }
}

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for State<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
