//! What users write handlers with, and how their types are erased.

mod argument;
mod batch;
mod call;
mod completion;
mod consumer;
mod delivery;
mod filter;
mod function;
mod outcome;
mod registry;

pub(crate) use self::argument::States;
pub use self::argument::{Argument, Need, State, is_argument};
pub use self::batch::{Batch, Input, IntoOutcomes};
pub use self::call::Call;
pub use self::completion::{Completion, HandlerError};
pub use self::consumer::Consumer;
pub(crate) use self::consumer::{BindingSpec, ConsumerSpec, HandlerSpec, MessageType, Options};
pub use self::delivery::Delivery;
pub(crate) use self::delivery::Scope;
pub(crate) use self::filter::FilterSource;
pub use self::filter::IntoFilter;
pub(crate) use self::function::{Callable, Run};
pub use self::function::{Handler, LACKS_REPLY};
pub use self::outcome::{IntoOutcome, IntoReply, Outcome, Verdict};
pub use self::registry::{Annotated, Registration};
