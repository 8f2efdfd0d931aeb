//! The messages. All about one follows from its number, so nothing needs to be remembered of it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use fastrand::Rng;
use postrider::Message;

pub const QUEUE: &str = "ledger";
pub const ATTEMPTS: u32 = 3;

#[derive(Message, Hash)]
#[message(queue = "ledger")]
pub struct Entry {
    pub number: usize,
    text: String,
    #[header]
    salt: u64,
}

/// What the handler does with an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Succeeds,
    FailsOnce,
    IsRejected,
    AlwaysFails,
}

impl Entry {
    pub fn new(seed: u64, number: usize) -> Self {
        let mut random = Rng::with_seed(hash((seed, number)));
        let length = if random.u32(..5000) == 0 { 100_000 } else { random.usize(..100) };
        let text = std::iter::repeat_with(|| random.char('\0'..'\u{100}')).take(length).collect();
        Self { number, text, salt: random.u64(..) }
    }

    pub fn digest(&self) -> u64 {
        hash(self)
    }

    pub fn fate(&self) -> Fate {
        match self.salt % 4000 {
            0 => Fate::AlwaysFails,
            1..4 => Fate::IsRejected,
            4..24 => Fate::FailsOnce,
            _ => Fate::Succeeds,
        }
    }

    /// How long its handler takes. Some are slow, so that each fault finds handlers running.
    pub fn work(&self) -> Duration {
        Duration::from_millis(match (self.salt >> 32) % 1000 {
            0 => 500,
            1..50 => 5,
            _ => 0,
        })
    }
}

impl Fate {
    /// Whether the message is done with after this attempt.
    pub fn ends_at(self, attempt: u32) -> bool {
        match self {
            Self::Succeeds | Self::IsRejected => true,
            Self::FailsOnce => attempt > 1,
            Self::AlwaysFails => attempt >= ATTEMPTS,
        }
    }

    pub fn is_death(self) -> bool {
        matches!(self, Self::IsRejected | Self::AlwaysFails)
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
