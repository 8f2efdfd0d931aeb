//! All that was ordered, answered, run and broken, with the time at which this process learned it.

use std::ops::Range;
use std::time::Instant;

use crate::child::Record;
use crate::entry::Entry;
use crate::schedule::Fault;

/// A place in the cast. A process that is replaced hands its place on.
pub type Place = usize;

pub const WORKERS: Range<Place> = 0..3;
pub const PUBLISHERS: Range<Place> = 3..5;
pub const EVERYONE: Range<Place> = 0..5;

/// The worker and the publisher that are never replaced, so that a leak adds up in them.
pub const VETERANS: [Place; 2] = [WORKERS.start, PUBLISHERS.start];

#[derive(Default)]
pub struct Book {
    pub seed: u64,
    /// By number.
    pub lines: Vec<Line>,
    pub calls: Vec<Call>,
    pub runs: Vec<Run>,
    pub incidents: Vec<Incident>,
    pub accepted: usize,
    /// How many of those have not had their last attempt.
    pub backlog: usize,
    /// For each place: the number after the highest that it has had accepted, or has run.
    pub reached: [usize; EVERYONE.end],
    /// For each place: how many entries it has to answer for.
    pub unanswered: [usize; EVERYONE.end],
    /// What needs no audit to be seen as wrong.
    pub violations: Vec<String>,
}

pub struct Line {
    pub call: usize,
    pub answer: Answer,
    has_ended: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Accepted,
    Refused,
    /// Also while there is none, and for good if the publisher is killed meanwhile.
    Unknown,
}

pub struct Call {
    pub publisher: Place,
    pub started: Instant,
    pub answered: Option<Instant>,
    numbers: Range<usize>,
}

pub struct Run {
    pub number: usize,
    pub worker: Place,
    pub at: Instant,
    pub is_last: bool,
}

/// A fault, from when it struck until everyone was at work again.
pub struct Incident {
    pub fault: Fault,
    pub victims: Range<Place>,
    pub during: Range<Instant>,
}

impl Book {
    /// Opens a line for each of the next `count` numbers.
    pub fn order(&mut self, publisher: Place, count: usize) -> Range<usize> {
        let (numbers, call) = (self.lines.len()..self.lines.len() + count, self.calls.len());
        self.lines.resize_with(numbers.end, || Line {
            call,
            answer: Answer::Unknown,
            has_ended: false,
        });
        self.unanswered[publisher] += count;
        let started = Instant::now();
        self.calls.push(Call { publisher, started, answered: None, numbers: numbers.clone() });
        numbers
    }

    pub fn note(&mut self, place: Place, record: Record) {
        match record {
            Record::Ready => self.unanswered[place] = 0,
            Record::Answered { first, refused, unknown } => {
                self.note_answer(place, first, &refused, &unknown)
            }
            Record::Ran { number, attempt, digest } => {
                self.note_run(place, number, attempt, digest)
            }
        }
    }

    fn note_answer(&mut self, place: Place, first: usize, refused: &[usize], unknown: &[usize]) {
        let call = &mut self.calls[self.lines[first].call];
        call.answered = Some(Instant::now());
        self.unanswered[place] -= call.numbers.len();
        for (index, line) in self.lines[call.numbers.clone()].iter_mut().enumerate() {
            if refused.contains(&index) {
                line.answer = Answer::Refused;
            } else if !unknown.contains(&index) {
                line.answer = Answer::Accepted;
                self.accepted += 1;
                self.backlog += usize::from(!line.has_ended);
                self.reached[place] = self.reached[place].max(first + index + 1);
            }
        }
    }

    fn note_run(&mut self, worker: Place, number: usize, attempt: u32, digest: u64) {
        let sent = Entry::new(self.seed, number);
        let Some(line) = self.lines.get_mut(number).filter(|_| sent.digest() == digest) else {
            return self.violations.push(format!("entry {number} was changed"));
        };
        if attempt > 1 && sent.fate().ends_at(attempt - 1) {
            self.violations
                .push(format!("entry {number} was charged an attempt that it never had"));
        }
        let is_last = sent.fate().ends_at(attempt);
        if is_last && !std::mem::replace(&mut line.has_ended, true) {
            self.backlog -= usize::from(line.answer == Answer::Accepted);
        }
        self.reached[worker] = self.reached[worker].max(number + 1);
        self.runs.push(Run { number, worker, at: Instant::now(), is_last });
    }
}
