use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use postrider_core::transport::{Lane, MessageState, Outgoing, QueueCounts};
use postrider_core::{Envelope, Fingerprint, UnixMillis};
use tokio::sync::Notify;
use tokio::time::Instant;

#[derive(Default)]
pub struct SharedQueue {
    queue: Mutex<Queue>,
    pub changed: Notify,
}

impl SharedQueue {
    /// The queue, with what has fallen due moved to the ready messages.
    pub fn lock(&self) -> MutexGuard<'_, Queue> {
        let mut queue = self.queue.lock();
        while let Some(first) = queue.delayed.first_entry().filter(|e| e.key().0 <= Instant::now())
        {
            let entry = first.remove();
            queue.put(entry);
        }
        queue
    }

    /// Changes the queue, and wakes those who wait on it.
    pub fn change<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_waiters();
        result
    }
}

pub struct Entry {
    /// Its place in the order of arrival.
    pub number: u64,
    pub lane: Lane,
    pub lost: u32,
    pub envelope: Box<Envelope>,
    pub unique: Option<Fingerprint>,
}

type Waiting = BTreeMap<(Reverse<u8>, u64), Entry>;

#[derive(Default)]
pub struct Queue {
    ready: Waiting,
    suspects: Waiting,
    delayed: BTreeMap<(Instant, u64), Entry>,
    arrivals: u64,
    /// The unique messages that have not been received, each by its number and with its expiry.
    unique: HashMap<Fingerprint, (u64, Option<UnixMillis>)>,
    pub running: u64,
    /// By their place in the order of arrival.
    pub dead: BTreeMap<u64, Envelope>,
    pub is_paused: bool,
}

impl Queue {
    /// Returns whether it was stored.
    pub fn publish(&mut self, message: &Outgoing, now: UnixMillis) -> bool {
        if let Some(fingerprint) = message.unique {
            if self
                .unique
                .get(&fingerprint)
                .is_some_and(|(_, until)| until.is_none_or(|until| until > now))
            {
                return false;
            }
            self.unique.insert(fingerprint, (self.arrivals + 1, message.envelope.expires_at()));
        }
        self.add(message.envelope.clone(), message.delay, message.unique);
        true
    }

    pub fn note_received(&mut self, entry: &Entry) {
        self.running += 1;
        self.free_key(entry);
    }

    pub fn bury(&mut self, letter: Envelope) {
        self.arrivals += 1;
        self.dead.insert(self.arrivals, letter);
    }

    pub fn purge(&mut self, state: MessageState) -> u64 {
        let entries: Vec<_> = match state {
            MessageState::Ready => take(&mut self.ready)
                .into_values()
                .chain(take(&mut self.suspects).into_values())
                .collect(),
            MessageState::Delayed => take(&mut self.delayed).into_values().collect(),
            MessageState::Dead => return take(&mut self.dead).len() as u64,
        };
        entries.iter().for_each(|entry| self.free_key(entry));
        entries.len() as u64
    }

    fn free_key(&mut self, entry: &Entry) {
        let is_holder = |key: &Fingerprint| {
            self.unique.get(key).is_some_and(|(number, _)| *number == entry.number)
        };
        if let Some(fingerprint) = entry.unique.filter(is_holder) {
            self.unique.remove(&fingerprint);
        }
    }

    pub fn add(&mut self, envelope: Envelope, delay: Duration, unique: Option<Fingerprint>) {
        self.arrivals += 1;
        let entry = Entry {
            number: self.arrivals,
            lane: Lane::Main,
            lost: 0,
            envelope: envelope.into(),
            unique,
        };
        if delay.is_zero() {
            self.put(entry);
        } else {
            self.delayed.insert((Instant::now() + delay, entry.number), entry);
        }
    }

    /// Puts an entry in its place in its lane.
    pub fn put(&mut self, entry: Entry) {
        self.lane(entry.lane).insert((Reverse(entry.envelope.rank()), entry.number), entry);
    }

    pub fn lane(&mut self, lane: Lane) -> &mut Waiting {
        match lane {
            Lane::Main => &mut self.ready,
            Lane::Suspect => &mut self.suspects,
        }
    }

    /// Those that are ready, suspect or delayed.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.ready.values().chain(self.suspects.values()).chain(self.delayed.values())
    }

    /// The first of each rank and lane.
    fn heads(&self) -> impl Iterator<Item = &Entry> {
        let firsts = (0..=Envelope::TOP_RANK)
            .filter_map(|rank| self.ready.range((Reverse(rank), 0)..).next());
        firsts.map(|(_, entry)| entry).chain(self.suspects.values().next())
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.delayed.keys().next().map(|(due, _)| *due)
    }

    pub fn counts(&self) -> QueueCounts {
        let [ready, delayed, dead] =
            [self.ready.len() + self.suspects.len(), self.delayed.len(), self.dead.len()]
                .map(|n| n as u64);
        let oldest = self.heads().map(|entry| entry.envelope.enqueued_at).min();
        QueueCounts::of_all([ready, delayed, self.running, dead], oldest)
    }
}
