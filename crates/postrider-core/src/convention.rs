//! How another framework's messages differ from Postrider's own.

use std::fmt;

use crate::__private::HeaderForm;
use crate::transport::Layout;
use crate::{Envelope, ErrorRoute, RawMessage, Text};

/// What a message type that follows another framework asks of the runtime. Each method's default is
/// what Postrider does by itself. The body and the headers are the type's own business.
pub trait Convention: fmt::Debug + Send + Sync {
    /// How its queue and exchange must be declared, so that the other side can declare them too.
    fn layout(&self) -> Layout;

    /// The queue of a worker with this name, unless a handler or the type names one.
    fn queue(&self, _worker: &str) -> Option<String> {
        None
    }

    /// The pattern that is bound for a handler that has none.
    fn pattern(&self) -> Option<&str> {
        None
    }

    /// Whether `name` is another spelling of the type's name.
    fn is_called(&self, _name: &str) -> bool {
        false
    }

    /// The text for a header that a publish sets without a field.
    #[doc(hidden)]
    fn header_text(&self, _form: HeaderForm, ours: Text) -> Result<Text, String> {
        Ok(ours)
    }

    /// Makes last changes to a message, once its publish has all its options.
    fn seal(&self, _envelope: &mut Envelope) {}

    /// The report on a failed attempt, in place of an `ErrorReport`, and where it goes.
    fn report(&self, _envelope: &Envelope, _is_final: bool) -> Option<(ErrorRoute, RawMessage)> {
        None
    }

    /// The reply that tells a caller of an error. For a request that has a convention, any `ReplyTo`
    /// is a waiting caller's, who knows a reply by its correlation id alone.
    fn fault(&self, _error: &str) -> Option<RawMessage> {
        None
    }

    /// The error in a reply, if that is a [fault](Self::fault).
    fn error_in(&self, _reply: &Envelope) -> Option<String> {
        None
    }
}
