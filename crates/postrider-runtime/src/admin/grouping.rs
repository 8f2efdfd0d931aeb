//! Tells which dead letters failed in the same way.

use postrider_core::{DeadReason, Envelope, Fingerprint, UnixMillis};
use serde::Serialize;

/// Dead letters with one reason and handler, whose errors differ at most in their numbers and ids.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// What selects it. It is the same in every process and queue.
    pub id: String,
    /// The kind of failure. A letter that another program put there may have none.
    pub reason: Option<DeadReason>,
    /// The handler that failed.
    pub handler: Option<String>,
    /// The error, with `#` for each word that holds a digit.
    pub pattern: String,
    /// The whole error of its newest letter.
    pub example: String,
    /// How many letters it has.
    pub count: u64,
    /// When its oldest letter died.
    pub first_at: UnixMillis,
    /// When its newest letter died.
    pub last_at: UnixMillis,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Kind {
    reason: Option<DeadReason>,
    handler: Option<String>,
    pattern: String,
}

impl Kind {
    pub fn of(letter: &Envelope) -> Self {
        let failure = letter.failure();
        Self {
            reason: failure.map(|failure| failure.reason),
            handler: failure.and_then(|failure| failure.handler.clone()),
            pattern: failure.map(|failure| pattern(&failure.error)).unwrap_or_default(),
        }
    }

    pub fn id(&self) -> String {
        let Self { reason, handler, pattern } = self;
        short_hash(Fingerprint::of(format!("{reason:?} {handler:?} {pattern}").as_bytes()))
    }
}

impl Group {
    pub(super) fn new(kind: &Kind) -> Self {
        let (id, Kind { reason, handler, pattern }) = (kind.id(), kind.clone());
        let (first_at, last_at) = (UnixMillis(u64::MAX), UnixMillis(0));
        Self { id, reason, handler, pattern, example: String::new(), count: 0, first_at, last_at }
    }

    pub(super) fn add(&mut self, letter: &Envelope) {
        let (at, error) = letter
            .failure()
            .map_or((letter.enqueued_at, ""), |failure| (failure.at, &failure.error));
        (self.count, self.first_at, self.last_at) =
            (self.count + 1, self.first_at.min(at), self.last_at.max(at));
        error.clone_into(&mut self.example);
    }
}

pub(super) fn short_hash(Fingerprint(bytes): Fingerprint) -> String {
    format!("{:012x}", u128::from_be_bytes(bytes) >> 80)
}

/// A status code tells one failure from another, so it stays.
fn pattern(error: &str) -> String {
    let is_in_word = |letter: char| letter.is_alphanumeric() || "-_@".contains(letter);
    let (mut pattern, mut is_code) = (String::with_capacity(error.len()), false);
    for piece in error.split_inclusive(|letter| !is_in_word(letter)) {
        let word = piece.trim_end_matches(|letter| !is_in_word(letter));
        let varies =
            word.contains('@') || word.contains(|letter: char| letter.is_ascii_digit()) && !is_code;
        pattern.extend([if varies { "#" } else { word }, &piece[word.len()..]]);
        if !word.is_empty() {
            is_code = ["http", "status", "code"].iter().any(|lead| word.eq_ignore_ascii_case(lead));
        }
    }
    pattern
}

#[cfg(test)]
mod tests {
    use super::pattern;

    #[test]
    fn what_varies_is_masked_and_codes_stay() {
        for (error, masked) in [
            ("order 17 of -3.5 cents is unknown", "order # of #.# cents is unknown"),
            ("no user 0190f7c2-aaaa-7bbb-cccc-dddddddddddd.", "no user #."),
            ("cannot mail ann@example.com", "cannot mail #.com"),
            ("HTTP 503 for /orders/9, status: 404", "HTTP 503 for /orders/#, status: 404"),
            ("注文 7 é", "注文 # é"),
        ] {
            assert_eq!(pattern(error), masked);
        }
    }
}
