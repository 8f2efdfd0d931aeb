//! What has become of each line.

use std::fmt;

use serde::Serialize;

use crate::output::several;

/// The first and the last of some lines in a row. Those between them may be blank.
type Span = [u64; 2];

#[derive(Default, Serialize)]
pub struct Tally {
    pub published: u64,
    /// The lines that were read and not published.
    failed: Vec<Span>,
    /// The lines that may or may not have been published.
    unknown: Vec<Span>,
    /// If it stopped early: the line from which on nothing was published.
    stopped_at: Option<u64>,
    error: Option<String>,
    #[serde(skip)]
    first: u64,
    #[serde(skip)]
    next: u64,
}

impl Tally {
    pub fn new(first: u64) -> Self {
        Self { first, next: first, ..Self::default() }
    }

    pub fn has_stopped(&self) -> bool {
        self.stopped_at.is_some()
    }

    pub fn failure(&self) -> Option<String> {
        self.error
            .clone()
            .or_else(|| (!self.failed.is_empty()).then(|| "some lines were bad".into()))
    }

    pub fn note_sent(&mut self, numbers: &[u64], error: Option<postrider::Error>) {
        let failures = error.as_ref().map_or(&[][..], |error| error.failures());
        self.published += (numbers.len() - failures.len()) as u64;
        for (index, error) in failures {
            let spans =
                if error.is_outcome_unknown() { &mut self.unknown } else { &mut self.failed };
            let before = index.checked_sub(1).map(|index| numbers[index]);
            add(spans, numbers[*index], before);
        }
        self.next = numbers.last().map_or(self.next, |last| last + 1);
        if let Some((index, error)) = failures.first() {
            // Going on must take in the failed lines at the end.
            if let Some([first, _]) = self.failed.pop_if(|[_, last]| *last + 1 == self.next) {
                self.next = first;
            }
            self.stop(format!("line {}: {error}", numbers[*index]));
        }
    }

    pub fn note_skipped(&mut self, number: u64) {
        add(&mut self.failed, number, Some(self.next - 1));
        self.next = number + 1;
    }

    pub fn stop(&mut self, cause: String) {
        self.stop_at(self.next, cause);
    }

    pub fn stop_at(&mut self, number: u64, cause: String) {
        (self.stopped_at, self.error) = (Some(number), Some(cause));
    }
}

/// `before` is the last line in front of it that was not blank.
fn add(spans: &mut Vec<Span>, number: u64, before: Option<u64>) {
    match spans.last_mut() {
        Some([_, last]) if Some(*last) == before => *last = number,
        _ => spans.push([number; 2]),
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Published {}", several(self.published, "message"))?;
        if self.published > 0 && self.failure().is_some() {
            let but = if self.failed.is_empty() && self.unknown.is_empty() {
                ""
            } else {
                ", but for those named here"
            };
            write!(f, ": lines {} to {}{but}", self.first, self.next - 1)?;
        }
        for (spans, label) in
            [(&self.failed, "Not published"), (&self.unknown, "May or may not have been published")]
        {
            let spans: Vec<_> = spans
                .iter()
                .map(|[first, last]| {
                    if first == last {
                        format!("line {first}")
                    } else {
                        format!("lines {first} to {last}")
                    }
                })
                .collect();
            if !spans.is_empty() {
                write!(f, ". {label}: {}", spans.join(", "))?;
            }
        }
        match self.stopped_at {
            Some(number) => {
                let is_whole = self.failed.is_empty() && self.unknown.is_empty();
                let but = if is_whole { "" } else { ", and leaves out the lines named here" };
                write!(
                    f,
                    ". Nothing from line {number} on was published; `--from-line {number}` goes on there{but}."
                )
            }
            None => f.write_str("."),
        }
    }
}
