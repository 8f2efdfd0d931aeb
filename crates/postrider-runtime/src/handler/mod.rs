//! What users write handlers with, and how their types are erased.

mod argument;
mod completion;
mod consumer;
mod delivery;
mod filter;
mod function;
mod outcome;
mod registry;

pub use self::argument::{Argument, State};
pub(crate) use self::argument::{Need, States};
pub use self::completion::{Completion, HandlerError};
pub use self::consumer::Consumer;
pub(crate) use self::consumer::{BindingSpec, ConsumerSpec, HandlerSpec, MessageType, Options};
pub use self::delivery::Delivery;
pub(crate) use self::delivery::Scope;
pub(crate) use self::filter::FilterSource;
pub use self::filter::IntoFilter;
pub use self::function::Handler;
pub(crate) use self::function::{Callable, Run};
pub(crate) use self::outcome::Verdict;
pub use self::outcome::{IntoOutcome, Outcome};
pub use self::registry::Registration;
