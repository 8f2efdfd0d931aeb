//! The deliveries of one channel that have not been acked.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use postrider_core::transport::Lane;

use crate::received::Received;

/// This many single acks are cheap. More wait a moment, for one multiple ack to cover them.
const FEW_ACKS: usize = 16;
const ACK_WAIT: Duration = Duration::from_millis(15);

#[derive(Default)]
pub struct Ledger {
    held: BTreeMap<u64, Held>,
    pub held_bytes: usize,
    /// The held tags that the runtime has not been given yet, in order.
    pub waiting: VecDeque<u64>,
    /// The tags whose bodies were dropped. They have not arrived, as far as acks are concerned.
    pub shed: Vec<u64>,
    /// Every tag up to this one has arrived, and so have those in `early`. A channel's deliveries
    /// come by several ways, and a multiple ack must not cover one that is still on its way.
    arrived_through: u64,
    early: BTreeSet<u64>,
    /// The open tag that acks are waiting behind, and since when.
    obstacle: Option<(u64, Instant)>,
    stuck: usize,
}

pub struct Held {
    pub message: Arc<Received>,
    pub lane: Lane,
    arrived_at: Instant,
    /// Whether its copy is being published.
    pub is_moving: bool,
    /// Whether its copy has failed, or is taking long. It then counts against no window.
    is_stuck: bool,
}

/// The frames that ack some tags.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Acks {
    pub through: Option<u64>,
    pub singly: Vec<u64>,
}

impl Held {
    pub fn is_stuck(&self) -> bool {
        self.is_stuck
    }
}

impl Ledger {
    pub fn add(&mut self, tag: u64, message: Arc<Received>, lane: Lane, arrived_at: Instant) {
        self.held_bytes += message.size();
        self.held
            .insert(tag, Held { message, lane, arrived_at, is_moving: false, is_stuck: false });
        self.note_arrival(tag);
    }

    /// The bytes of the waiting messages behind the first few.
    pub fn waiting_bytes(&self, behind: usize) -> usize {
        let held = self.waiting.iter().skip(behind).filter_map(|tag| self.held.get(tag));
        held.map(|held| held.message.size()).sum()
    }

    /// They must be rejected before the next ack.
    pub fn take_shed(&mut self) -> Vec<u64> {
        let shed = std::mem::take(&mut self.shed);
        shed.iter().for_each(|tag| self.note_arrival(*tag));
        shed
    }

    pub fn get(&mut self, tag: u64) -> Option<&mut Held> {
        self.held.get_mut(&tag)
    }

    pub fn holds(&self, tag: u64) -> bool {
        self.held.contains_key(&tag)
    }

    /// How many are held and not stuck.
    pub fn len(&self) -> usize {
        self.held.len() - self.stuck
    }

    /// Returns whether that is news.
    pub fn mark_stuck(&mut self, tag: u64) -> bool {
        let is_news =
            self.get(tag).is_some_and(|held| !std::mem::replace(&mut held.is_stuck, true));
        self.stuck += usize::from(is_news);
        is_news
    }

    /// How many of those that came after `tag` are held.
    pub fn count_after(&self, tag: u64) -> usize {
        self.held.range(tag + 1..).count()
    }

    pub fn last_tag(&self) -> u64 {
        self.early.last().copied().unwrap_or(self.arrived_through)
    }

    pub fn tags(&self) -> std::vec::IntoIter<u64> {
        self.held.keys().copied().collect::<Vec<_>>().into_iter()
    }

    /// The tags that have been held for at least `age` and are not stuck, oldest first.
    pub fn older_than(&self, age: Duration) -> impl Iterator<Item = u64> {
        let now = Instant::now();
        self.held
            .iter()
            .take_while(move |(_, held)| now - held.arrived_at >= age)
            .filter(|(_, held)| !held.is_stuck)
            .map(|(tag, _)| *tag)
    }

    /// Leaves in `tags` those that are to be acked now.
    ///
    /// Parallel handlers end a little out of order, and each single ack costs the broker much.
    pub fn keep_due(&mut self, tags: &mut Vec<u64>) {
        tags.sort_unstable();
        let in_order =
            tags.iter().zip(self.held.keys()).take_while(|(tag, held)| tag == held).count();
        let Some(&open) = self.held.keys().nth(in_order) else { return };
        let (_, since) = *self.obstacle.insert(match self.obstacle {
            Some((tag, since)) if tag == open => (tag, since),
            _ => (open, Instant::now()),
        });
        if tags.len() - in_order > FEW_ACKS && since.elapsed() < ACK_WAIT {
            tags.truncate(in_order);
        }
    }

    /// Forgets the tags, and leaves in `tags` those that were held.
    pub fn remove(&mut self, tags: &mut Vec<u64>) {
        tags.retain(|tag| {
            let Some(held) = self.held.remove(tag) else { return false };
            self.stuck -= usize::from(held.is_stuck);
            self.held_bytes -= held.message.size();
            true
        });
    }

    /// One ack covers the removed `tags` up to the first that is still held. Those behind it are
    /// acked singly, so that one slow message holds back no other.
    pub fn acks(&self, tags: &[u64]) -> Acks {
        let first_open = self.held.keys().next().map_or(u64::MAX, |tag| *tag);
        let first_open = first_open.min(self.arrived_through + 1);
        let (covered, singly): (Vec<u64>, _) = tags.iter().partition(|tag| **tag < first_open);
        Acks { through: covered.into_iter().max(), singly }
    }

    fn note_arrival(&mut self, tag: u64) {
        if tag != self.arrived_through + 1 {
            self.early.insert(tag);
            return;
        }
        self.arrived_through = tag;
        while self.early.remove(&(self.arrived_through + 1)) {
            self.arrived_through += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger(tags: &[u64]) -> Ledger {
        let mut ledger = Ledger::default();
        for &tag in tags {
            let delivery =
                lapin::message::Delivery::mock(tag, "".into(), "".into(), false, Vec::new());
            let message = Arc::new(Received::new(delivery));
            ledger.add(tag, message, Lane::Main, Instant::now());
        }
        ledger
    }

    fn ack(ledger: &mut Ledger, mut tags: Vec<u64>) -> (Option<u64>, Vec<u64>) {
        ledger.remove(&mut tags);
        let Acks { through, singly } = ledger.acks(&tags);
        (through, singly)
    }

    #[test]
    fn a_slow_message_holds_back_no_ack_and_no_tag_is_named_twice() {
        let mut ledger = ledger(&[1, 2, 3, 4, 5, 6]);
        assert_eq!(ack(&mut ledger, vec![2, 1, 5, 4]), (Some(2), vec![5, 4]));
        assert_eq!(ack(&mut ledger, vec![5, 3]), (Some(3), vec![]));
        assert_eq!(ack(&mut ledger, vec![6, 6]), (Some(6), vec![]));
    }

    #[test]
    fn a_tag_that_has_not_arrived_is_never_covered() {
        assert_eq!(ack(&mut ledger(&[1, 3]), vec![1, 3]), (Some(1), vec![3]));
        assert_eq!(ack(&mut ledger(&[1, 3, 2]), vec![1, 2, 3]), (Some(3), vec![]));
    }
}
