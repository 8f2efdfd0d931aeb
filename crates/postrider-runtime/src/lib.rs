//! Postrider's bus and workers: publishing, dispatch, retries, error reports and poison handling.
//!
//! All policy lives here, once, and knows no broker. Programs depend on the `postrider` crate.

pub mod admin;
mod backoff;
mod bus;
mod config;
mod guard;
mod handler;
mod inbox;
mod middleware;
mod outbox;
mod poison;
mod publish;
mod report;
mod request;
mod retry;
mod telemetry;
mod transaction;
mod worker;

pub use self::config::{Config, QueueConfig, RetryConfig};
pub use bus::Bus;
pub use handler::{
    Argument, Batch, Completion, Consumer, Delivery, Handler, HandlerError, IntoFilter,
    IntoOutcome, IntoOutcomes, IntoReply, Outcome, State,
};
pub use inbox::Inbox;
pub use middleware::{Handling, Middleware, Publishing};
pub use poison::{Poison, PoisonAction, PoisonHandler, PoisonToDirectory};
pub use publish::{Publish, PublishAll, Receipt};
pub use report::{ErrorAction, ErrorReport, ReportedMessage};
pub use request::PendingReply;
pub use retry::Retry;
pub use transaction::SqlTransaction;
pub use worker::{ConsumerHealth, Health, Stats, Status, Worker, WorkerBuilder, WorkerHandle};

/// What generated code calls. Not for use by hand.
#[doc(hidden)]
pub mod __private {
    pub use inventory;

    pub use crate::handler::{
        Annotated, Call, Input, LACKS_REPLY, Need, Registration, Verdict, is_argument,
    };
}
