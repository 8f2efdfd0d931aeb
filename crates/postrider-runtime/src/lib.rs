//! Postrider's bus and workers: publishing, dispatch, retries, error reports and poison handling.
//!
//! All policy lives here, once, and knows no broker. Programs depend on the `postrider` crate.

mod backoff;
mod bus;
mod handler;
mod outbox;
mod poison;
mod publish;
mod report;
mod retry;
mod worker;

pub use bus::{Admin, Bus};
pub use handler::{
    Argument, Completion, Consumer, Delivery, Handler, HandlerError, IntoFilter, IntoOutcome,
    Outcome, State,
};
pub use outbox::Inbox;
pub use poison::{Poison, PoisonAction, PoisonHandler, PoisonToDirectory};
pub use publish::{Publish, PublishAll, Receipt};
pub use report::{ErrorAction, ErrorReport, ReportedMessage};
pub use retry::Retry;
pub use worker::{Stats, Worker, WorkerBuilder};

/// What generated code calls. Not for use by hand.
#[doc(hidden)]
pub mod __private {
    pub use inventory;

    pub use crate::handler::Registration;
}
