//! Messages of [EasyNetQ](https://easynetq.com) 8: `#[message(easynetq = "Namespace.Class, Assembly")]`.
//!
//! The modules here are for `#[serde(with = "..")]`, on fields that .NET writes in its own way.

mod bodies;
pub(crate) mod errors;
mod text;

use postrider_core::__private::HeaderForm;
use postrider_core::transport::{ExchangeKind, Layout};
use postrider_core::{Convention, Envelope, RawMessage, Text, Value};
use postrider_syntax::dotnet;

pub use self::bodies::{base64, date_time, decimal, null_as_default, number, time_span};
#[doc(hidden)]
pub use self::text::{from_header, to_header};
#[doc(hidden)]
pub use super::keys::{check_header, decode};

const IS_FAULTED: &str = "IsFaulted";
const EXCEPTION: &str = "ExceptionMessage";

/// What the attributes of one type say.
#[doc(hidden)]
#[derive(Debug)]
pub struct EasyNetQ {
    pub name: &'static str,
    /// What its subscribers' queues start with.
    pub queue_prefix: &'static str,
    pub queue_type: Option<&'static str>,
    pub exchange_kind: ExchangeKind,
    /// The name of its reply, if it is a request.
    pub reply: Option<fn() -> Text>,
}

impl Convention for EasyNetQ {
    fn layout(&self) -> Layout {
        let mut layout =
            Layout::foreign(self.queue_type.map(|kind| ("x-queue-type".into(), kind.into())));
        layout.exchange_kind = self.exchange_kind;
        layout.reply_exchange = self.reply.map(|_| dotnet::RPC_EXCHANGE);
        layout
    }

    fn queue(&self, worker: &str) -> Option<String> {
        Some(if self.reply.is_some() {
            self.name.into()
        } else {
            format!("{}_{worker}", self.queue_prefix)
        })
    }

    fn pattern(&self) -> Option<&str> {
        Some(if self.reply.is_some() { self.name } else { "#" })
    }

    fn is_called(&self, name: &str) -> bool {
        dotnet::identity(name).is_ok_and(|found| dotnet::identity(self.name) == Ok(found))
    }

    fn header_text(&self, form: HeaderForm, ours: Text) -> Result<Text, String> {
        text::translate(form, ours)
    }

    fn fault(&self, error: &str) -> Option<RawMessage> {
        let fault = RawMessage::default().named(&*self.reply?());
        Some(fault.header(IS_FAULTED, Value::Bool(true)).header(EXCEPTION, error))
    }

    fn error_in(&self, reply: &Envelope) -> Option<String> {
        let is_faulted =
            matches!(reply.headers.get(IS_FAULTED)?, Value::Bool(true) | Value::Integer(1..));
        is_faulted.then(|| {
            reply
                .headers
                .get(EXCEPTION)
                .map_or("the responder gave no cause".into(), Value::describe)
        })
    }
}
