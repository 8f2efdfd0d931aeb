use std::fmt;

/// How an attempt ended, for an `on_complete` or `on_timeout` hook.
#[derive(Clone, Debug)]
pub struct Completion {
    pub(crate) errors: Vec<HandlerError>,
    pub(crate) is_final: bool,
}

impl Completion {
    /// The error of each handler that failed, panicked, timed out, requeued or rejected.
    pub fn errors(&self) -> &[HandlerError] {
        &self.errors
    }

    /// Whether this was the message's last run: it is acked or dead-lettered.
    pub fn is_final(&self) -> bool {
        self.is_final
    }
}

/// One handler's failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HandlerError {
    pub(crate) handler: String,
    pub(crate) message: String,
}

impl HandlerError {
    /// The handler's name.
    pub fn handler(&self) -> &str {
        &self.handler
    }

    /// The error's text.
    pub fn text(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.handler, self.message)
    }
}

impl std::error::Error for HandlerError {}
