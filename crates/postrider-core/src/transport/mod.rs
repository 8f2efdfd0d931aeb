//! What a transport implements, and the parts that transports share.

mod address;
mod admin;
mod background;
mod contract;
mod layout;
mod outage;
mod router;
mod server;
mod throttle;
mod types;

pub use async_trait::async_trait;

pub use self::address::{Address, Namespace};
pub use self::admin::{
    Admin, DeadCursor, Finding, MessageState, QueueCounts, RECORD_LIFETIME, Severity,
};
pub use self::background::{background, in_background};
pub use self::contract::{
    CALL_TIMEOUT, REPLY_PREFIX, ReplyQueue, Subscription, Transactions, Transport,
};
pub use self::layout::{ExchangeKind, Layout, QueueArgument};
pub use self::outage::Outage;
pub use self::router::Router;
pub use self::server::{Host, Server, TlsFiles};
pub use self::throttle::Throttle;
pub use self::types::{
    Action, Binding, Capabilities, Demand, Incoming, Lane, Outgoing, Published, QueueSpec,
    Settlement, Window,
};
pub use crate::column::{Cell, ColumnKind, ColumnSpec, Comparison, Condition, Piece};
pub use crate::message::Fingerprint;
