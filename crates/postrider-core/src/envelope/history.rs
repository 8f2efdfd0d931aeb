use std::fmt;

use serde::{Deserialize, Serialize};

use super::UnixMillis;

/// What has happened to a message in its queue. It is stored with the message, as JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct History {
    /// How many attempts it has used up.
    pub attempts: u32,
    /// The handlers that have succeeded, and that a retry leaves out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub succeeded: Vec<String>,
    /// When an attempt first failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_failed_at: Option<UnixMillis>,
    /// Since when workers have had no handler for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unhandled_since: Option<UnixMillis>,
    /// Why it was dead-lettered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

/// Why, when and where a message became a dead letter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The kind of failure.
    pub reason: DeadReason,
    /// The error's text, cut to [`ERROR_TEXT_BYTES`](crate::limits::ERROR_TEXT_BYTES).
    pub error: String,
    /// The handler that failed, if one ran.
    pub handler: Option<String>,
    /// The worker's name.
    pub worker: String,
    /// The worker's host.
    pub host: String,
    /// When it was dead-lettered.
    pub at: UnixMillis,
}

/// The kinds of failure that make a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeadReason {
    /// A handler rejected it.
    Rejected,
    /// Its attempts were used up.
    Exhausted,
    /// It could not be decoded.
    Undecodable,
    /// Handling it killed the process, again and again.
    Crashed,
    /// No worker had a handler for its type or subject.
    Unhandled,
}

impl Failure {
    /// One that names no handler, worker or host yet.
    pub fn new(reason: DeadReason, error: String, at: UnixMillis) -> Self {
        Self { reason, error, handler: None, worker: String::new(), host: String::new(), at }
    }
}

impl fmt::Display for DeadReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rejected => "rejected",
            Self::Exhausted => "exhausted",
            Self::Undecodable => "undecodable",
            Self::Crashed => "crashed",
            Self::Unhandled => "unhandled",
        })
    }
}
