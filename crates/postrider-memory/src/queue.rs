use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use postrider_core::Envelope;
use postrider_core::transport::{Lane, QueueCounts};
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
    pub fn change(&self, change: impl FnOnce(&mut Queue)) {
        change(&mut self.lock());
        self.changed.notify_waiters();
    }
}

pub struct Entry {
    /// Its place in the order of arrival.
    pub number: u64,
    pub lane: Lane,
    pub lost: u32,
    pub envelope: Box<Envelope>,
}

type Waiting = BTreeMap<(Reverse<u8>, u64), Entry>;

#[derive(Default)]
pub struct Queue {
    ready: Waiting,
    suspects: Waiting,
    delayed: BTreeMap<(Instant, u64), Entry>,
    arrivals: u64,
    pub running: u64,
    pub dead: Vec<Envelope>,
}

impl Queue {
    pub fn add(&mut self, envelope: Envelope, delay: Duration) {
        self.arrivals += 1;
        let entry =
            Entry { number: self.arrivals, lane: Lane::Main, lost: 0, envelope: envelope.into() };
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

    pub fn next_due(&self) -> Option<Instant> {
        self.delayed.keys().next().map(|(due, _)| *due)
    }

    pub fn counts(&self) -> QueueCounts {
        QueueCounts {
            ready: (self.ready.len() + self.suspects.len()) as u64,
            delayed: Some(self.delayed.len() as u64),
            running: Some(self.running),
            dead: self.dead.len() as u64,
        }
    }
}
