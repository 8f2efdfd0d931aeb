use std::fmt;
use std::sync::Arc;

/// The result of a call to Postrider.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error that can cross threads.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call failed: a [kind](ErrorKind) to act on, and a sentence that names the cause.
#[derive(Clone)]
pub struct Error(Arc<Details>);

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A URL, name, option or set of handlers is wrong. Fix the program or its settings.
    Invalid,
    /// The message cannot be encoded.
    Encode,
    /// The message or its delay is past a [limit](crate::limits).
    TooLarge,
    /// No binding matches the message's exchange and subject.
    Unroutable,
    /// The transport, or this build, lacks the feature.
    Unsupported,
    /// The server cannot be reached or is busy. The same call may work later.
    Unavailable,
    /// The server refused the credentials, or the account lacks a right.
    Denied,
    /// The server refused the request, or what it stores cannot be used.
    Refused,
    /// A subscription's lease has ended, and its messages have gone back to the queue.
    LeaseLost,
    /// The handler of a request failed, or a middleware refused the publish.
    Failed,
    /// No reply to a request came in time.
    TimedOut,
    /// The bus was closed.
    Closed,
}

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    outcome_unknown: bool,
    failed: Vec<(usize, Error)>,
}

impl Error {
    /// An error of `kind`. The message names the cause, and holds no password.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Arc::new(Details { kind, message, outcome_unknown: false, failed: Vec::new() }))
    }

    /// An error of the kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of the kind [`ErrorKind::Unavailable`].
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// The error of a subscription whose lease has ended.
    pub fn lease_lost() -> Self {
        Self::new(ErrorKind::LeaseLost, "the lease has ended, and its messages have gone back")
    }

    /// The error of a bus that was closed.
    pub fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the bus is closed")
    }

    /// Sums up a batch of `total` messages from those that failed, by index. `None` if none did.
    #[doc(hidden)]
    pub fn of_batch(total: usize, failed: Vec<(usize, Error)>) -> Option<Self> {
        let (index, first) = failed.first()?;
        let count = failed.len();
        Some(Self(Arc::new(Details {
            kind: first.kind(),
            message: format!("{count} of {total} messages failed, first at index {index}: {first}"),
            outcome_unknown: failed.iter().any(|(_, error)| error.is_outcome_unknown()),
            failed,
        })))
    }

    /// Says that the request may have taken effect all the same.
    #[must_use]
    pub fn with_unknown_outcome(mut self) -> Self {
        Arc::make_mut(&mut self.0).outcome_unknown = true;
        self
    }

    /// Says that no message was stored, whatever became of the call that failed.
    #[must_use]
    pub fn with_known_outcome(mut self) -> Self {
        Arc::make_mut(&mut self.0).outcome_unknown = false;
        self
    }

    /// Puts what was being done in front of the cause.
    #[must_use]
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{doing}: {}", details.message);
        self
    }

    /// What sort of error this is. For a batch, that of its first failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the message may have been stored in spite of this error. If `false`, it was not.
    pub fn is_outcome_unknown(&self) -> bool {
        self.0.outcome_unknown
    }

    /// For `publish_all`: each message that was not confirmed, by index, with its own error.
    pub fn failures(&self) -> &[(usize, Error)] {
        &self.0.failed
    }

    /// For `publish_all`: the indices of the messages that were not stored.
    pub fn failed_indices(&self) -> Vec<usize> {
        self.indices(false)
    }

    /// For `publish_all`: the indices of the messages that may or may not have been stored.
    pub fn unknown_indices(&self) -> Vec<usize> {
        self.indices(true)
    }

    fn indices(&self, unknown: bool) -> Vec<usize> {
        let chosen = self.failures().iter().filter(|(_, e)| e.is_outcome_unknown() == unknown);
        chosen.map(|(index, _)| *index).collect()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `main` prints a returned error with `Debug`, so this is written for people too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unknown = if self.is_outcome_unknown() { ", outcome unknown" } else { "" };
        write!(f, "{self} ({:?}{unknown})", self.kind())
    }
}

impl std::error::Error for Error {}

/// Why an envelope is not a message of the wanted type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecodeError(String);

impl DecodeError {
    /// An error whose text names the field, header or property at fault.
    pub fn new(cause: impl Into<String>) -> Self {
        Self(crate::limits::fit_error_text(cause.into()))
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for DecodeError {}
