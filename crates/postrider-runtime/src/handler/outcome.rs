use std::any::Any;
use std::fmt::Display;
use std::time::Duration;

use postrider_core::limits::{self, fit_error_text};

use super::Delivery;

/// What a handler wants done with its message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is done.
    Ack,
    /// The attempt failed. Try again as the retry policy says.
    Requeue,
    /// Bring it back after this long, up to a year. No attempt is spent.
    Defer(Duration),
    /// Dead-letter it now, for this reason.
    Reject(String),
}

impl Outcome {
    /// Dead-letter the message now, for this reason.
    pub fn reject(reason: impl Display) -> Self {
        Self::Reject(reason.to_string())
    }
}

/// What a handler may return: `()`, an [`Outcome`], or a `Result` of either whose error is
/// `Display`.
#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    note = "return `()`, `Outcome`, or a `Result` of either whose error is `Display + 'static`"
)]
pub trait IntoOutcome {
    /// Whether its success says nothing, as that of `()` does.
    #[doc(hidden)]
    const IS_SILENT: bool = false;
    #[doc(hidden)]
    fn into_verdict(self, delivery: &Delivery) -> Verdict;
}

/// What the handler of a request may return: its reply `R`, or a `Result` of that whose error is
/// `Display`.
pub trait IntoReply<R> {
    #[doc(hidden)]
    fn into_reply(self, delivery: &Delivery) -> Result<R, Verdict>;
}

/// How one handler's run ended, with the retry policy applied.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// It succeeded.
    Done,
    /// It is to run again after this long.
    Deferred(Duration),
    /// It gave up, for this reason.
    Rejected(String),
    /// It failed.
    Failed {
        /// The error's text.
        error: String,
        /// How long until the next attempt. `None` if there is none.
        wait: Option<Duration>,
    },
}

impl Verdict {
    pub(crate) fn of_error(error: &(impl Display + 'static), delivery: &Delivery) -> Self {
        // The alternate form makes anyhow and its kin print the whole chain.
        Self::failed(format!("{error:#}"), error, delivery)
    }

    /// A failure with `text`, retried as the policy for `error` says.
    pub(crate) fn failed(text: String, error: &dyn Any, delivery: &Delivery) -> Self {
        Self::Failed { error: fit_error_text(text), wait: delivery.wait_after(error) }
    }

    pub(crate) fn error(&self) -> Option<&str> {
        match self {
            Self::Rejected(error) | Self::Failed { error, .. } => Some(error),
            Self::Done | Self::Deferred(_) => None,
        }
    }
}

impl IntoOutcome for () {
    const IS_SILENT: bool = true;

    fn into_verdict(self, _: &Delivery) -> Verdict {
        Verdict::Done
    }
}

impl IntoOutcome for Outcome {
    fn into_verdict(self, delivery: &Delivery) -> Verdict {
        match self {
            Self::Ack => Verdict::Done,
            Self::Requeue => {
                Verdict::failed("the handler asked for a requeue".into(), &(), delivery)
            }
            Self::Defer(wait) => Verdict::Deferred(wait.min(limits::DELAY)),
            Self::Reject(reason) => Verdict::Rejected(fit_error_text(reason)),
        }
    }
}

impl<T: IntoOutcome, E: Display + 'static> IntoOutcome for Result<T, E> {
    const IS_SILENT: bool = T::IS_SILENT;

    fn into_verdict(self, delivery: &Delivery) -> Verdict {
        self.map_or_else(
            |error| Verdict::of_error(&error, delivery),
            |outcome| outcome.into_verdict(delivery),
        )
    }
}

impl<R> IntoReply<R> for R {
    fn into_reply(self, _: &Delivery) -> Result<R, Verdict> {
        Ok(self)
    }
}

impl<R, E: Display + 'static> IntoReply<R> for Result<R, E> {
    fn into_reply(self, delivery: &Delivery) -> Result<R, Verdict> {
        self.map_err(|error| Verdict::of_error(&error, delivery))
    }
}

/// The type `!`, which is what `async { panic!() }` returns.
pub type Never = <fn() -> ! as Returns>::Output;

pub trait Returns {
    type Output;
}

impl<T> Returns for fn() -> T {
    type Output = T;
}

#[diagnostic::do_not_recommend]
impl IntoOutcome for Never {
    fn into_verdict(self, _: &Delivery) -> Verdict {
        self
    }
}
