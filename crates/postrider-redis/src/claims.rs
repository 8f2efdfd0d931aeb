//! Which of a subscription's messages are still open. Each fetch from one list is a claim, whose
//! messages have consecutive tags.

use std::collections::BTreeMap;

use postrider_core::UnixMillis;
use postrider_core::transport::{Action, Settlement};
use redis::Cmd;

use crate::keys;

const OPEN: u8 = b'.';
const SETTLED: u8 = b'x';

/// The marks of each claim, by its first tag.
#[derive(Default)]
pub struct Claims(BTreeMap<u64, Vec<u8>>);

/// What some settlements do to the claims that they touch.
pub struct Changes<'a>(BTreeMap<u64, Change<'a>>);

struct Change<'a> {
    before: Vec<u8>,
    marks: Vec<u8>,
    /// All but the acks, each with its place in the claim.
    moves: Vec<(usize, &'a Action)>,
}

impl Claims {
    pub fn add(&mut self, first_tag: u64, count: usize) {
        self.0.insert(first_tag, vec![OPEN; count]);
    }

    pub fn plan<'a>(&self, settlements: &'a [Settlement]) -> Changes<'a> {
        let mut changes = BTreeMap::new();
        for Settlement { tag, action } in settlements {
            let Some((first, marks)) = self.0.range(..=tag).next_back() else { continue };
            let change = changes.entry(*first).or_insert_with(|| Change {
                before: marks.clone(),
                marks: marks.clone(),
                moves: Vec::new(),
            });
            let index = (tag - first) as usize;
            if let Some(mark @ &mut OPEN) = change.marks.get_mut(index) {
                *mark = SETTLED;
                change.moves.extend((!matches!(action, Action::Ack)).then_some((index, action)));
            }
        }
        Changes(changes)
    }

    /// Takes on changes that the server has made.
    pub fn apply(&mut self, changes: Changes) {
        for (first, Change { marks, .. }) in changes.0 {
            if marks.contains(&OPEN) {
                self.0.insert(first, marks);
            } else {
                self.0.remove(&first);
            }
        }
    }
}

impl Changes<'_> {
    /// Adds the arguments of `settle.lua`.
    pub fn write(&self, call: &mut Cmd) {
        for (first, Change { before, marks, moves }) in &self.0 {
            call.arg(format!("{first:012x}")).arg(&before[..]).arg(&marks[..]).arg(moves.len());
            for (index, action) in moves {
                let (kind, number, envelope) = match action {
                    Action::Retry(envelope, wait) if wait.is_zero() => {
                        ("ready", envelope.rank().into(), Some(envelope))
                    }
                    Action::Retry(envelope, wait) => {
                        ("delay", UnixMillis::count(*wait), Some(envelope))
                    }
                    Action::DeadLetter(envelope) => ("dead", 0, Some(envelope)),
                    Action::Isolate => ("isolate", 0, None),
                    Action::Release | Action::Ack => ("release", 0, None),
                };
                let mut entry = Vec::new();
                envelope.iter().for_each(|envelope| {
                    keys::write_entry(envelope, kind == "delay", None, &mut entry);
                });
                call.arg(index + 1).arg(kind).arg(number).arg(&entry[..]);
            }
        }
    }
}
