//! Typed messaging: one struct is the whole contract of a message, and a URL picks the transport.
//!
//! ```
//! use postrider::prelude::*;
//!
//! #[derive(Message)]
//! #[message(queue = "emails")]
//! struct SendEmail {
//!     to: String,
//!     #[header("tenant")]
//!     tenant: String,
//! }
//!
//! #[handler(concurrency = 8, timeout = "30s")]
//! async fn send(email: SendEmail) {
//!     println!("{} writes to {}", email.tenant, email.to);
//! }
//!
//! # #[tokio::main] async fn main() -> postrider::Result<()> {
//! let bus = postrider::connect("memory://").await?;
//! let worker = bus.worker("mailer").auto_subscribe().start().await?;
//! bus.publish(&SendEmail { to: "a@example.com".into(), tenant: "acme".into() }).await?;
//! worker.shutdown().await
//! # }
//! ```
//!
//! Start at [`connect`], [`Bus`] and [`WorkerBuilder`]. [`Message`](macro@Message) and [`handler`] list
//! their attributes. The manual is in the repository's `docs` folder.
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlite`, `postgres`, `mysql`, `redis`, `amqp` | That transport |
//! | `config` (the only default) | Reading a [`Config`] from TOML and variables |
//! | `chrono`, `time` | That crate's times, as headers, properties and columns |
//! | `jiff` | Its zoned times too |
//! | `codecs`, `msgpack`, `gzip`, `charsets` | Bodies in other forms than UTF-8 JSON |
//! | `anyhow` | [`Retry::on`] looks inside an `anyhow::Error` |
//! | `opentelemetry` | `traceparent` in headers |

mod connect;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
pub mod sql;
mod test_bus;

pub use connect::{connect, connect_existing, connect_with};
#[cfg(feature = "amqp")]
pub use postrider_amqp::{easynetq, rabbitex};
pub use postrider_core::{
    BoxError, Bytes, Column, ColumnValue, DeadReason, DecodeError, DeliveryMode, Destination,
    Envelope, Error, ErrorKind, ErrorRoute, Failure, Filter, HeaderValue, Headers, History, Json,
    Message, Operand, Properties, RawMessage, Request, Result, Route, Text, UnixMillis, Uuid,
    Value, codec, limits, transport,
};
pub use postrider_macros::{HeaderValue, Message, handler};
pub use postrider_runtime::{
    Argument, Batch, Bus, Completion, Config, Consumer, ConsumerHealth, Delivery, ErrorAction,
    ErrorReport, Handler, HandlerError, Handling, Health, Inbox, IntoFilter, IntoOutcome,
    IntoOutcomes, IntoReply, Middleware, Outcome, PendingReply, Poison, PoisonAction,
    PoisonHandler, PoisonToDirectory, Publish, PublishAll, Publishing, QueueConfig, Receipt,
    ReportedMessage, Retry, RetryConfig, SqlTransaction, State, Stats, Status, Worker,
    WorkerBuilder, WorkerHandle,
};
pub use test_bus::TestBus;

/// The view for operators. [`Bus::admin`] leads here.
pub mod admin {
    pub use postrider_core::transport::{Finding, MessageState, QueueCounts, Severity};
    pub use postrider_runtime::admin::*;
}

/// What most programs need. It has neither `Result` nor `Error`, so it shadows nothing.
pub mod prelude {
    pub use crate::{
        Batch, Bus, Completion, Consumer, Delivery, Filter, HeaderValue, Message, Outcome,
        PoisonToDirectory, Retry, State, handler,
    };
}

/// What generated code calls. Not for use by hand.
#[doc(hidden)]
pub mod __private {
    pub use postrider_core::__private::*;
    pub use postrider_runtime::__private::*;
}
