//! Postrider's in-process transport, for tests and for programs that need nothing kept.
//!
//! It keeps time by tokio's clock, so a test can pause that and skip over delays.

mod admin;
mod journal;
mod queue;
mod replies;
mod subscription;
mod transport;

pub use self::journal::Journal;
pub use self::transport::MemoryTransport;
