//! What every part of Postrider shares: messages, envelopes, errors and the transport contract.
//!
//! Programs depend on the `postrider` crate. A transport needs only this one, and starts at
//! [`transport::Transport`].

pub mod codec;
mod column;
mod convention;
mod envelope;
mod error;
mod header;
pub mod limits;
mod message;
mod text;
pub mod transport;

pub use bytes::Bytes;
pub use column::{Cell, Column, ColumnKind, ColumnSpec, ColumnValue, Filter, Operand};
pub use convention::Convention;
pub use envelope::{
    DeadReason, DeliveryMode, Destination, Envelope, ErrorRoute, Failure, History, Properties,
    Route, UnixMillis,
};
pub use error::{BoxError, DecodeError, Error, ErrorKind, Result};
pub use header::{HeaderValue, Headers, Value};
pub use message::{
    DefaultRoute, Description, Fingerprint, Fingerprinter, Json, Message, RawMessage, Request,
};
pub use text::Text;
pub use uuid::Uuid;

/// What generated code calls. Not for use by hand.
#[doc(hidden)]
pub mod __private {
    pub use postrider_syntax::subject::can_match;
    pub use serde;

    pub use crate::codec::Codecs;
    pub use crate::header::fields::*;
    pub use crate::header::{HeaderForm, HeaderValue};
    pub use crate::message::body::{SerializeBody, read_body, read_empty_body, write_body};
    pub use crate::message::naming::{generic_name, push_placeholder, push_word, type_label};
    pub use crate::message::property::{self, read_property, write_property};
    pub use crate::{
        Cell, ColumnKind, ColumnSpec, Convention, DefaultRoute, Description, Fingerprinter,
    };
}
