//! Which faults strike whom, and for how long.

use std::ops::Range;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use crate::book::{EVERYONE, PUBLISHERS, Place, WORKERS};
use crate::child::LEASE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    KillWorker,
    KillPublisher,
    FreezeWorker,
    FreezePublisher,
    RollingRestart,
    RestartServer,
    KillServer,
    FreezeServer,
    CutLine,
    FreezeLine,
    HalfOpenLine,
}

#[derive(Debug)]
pub struct Blow {
    pub fault: Fault,
    pub victims: Range<Place>,
    /// For a fault that has to be ended.
    pub lasts: Duration,
}

impl Fault {
    pub fn needs_server(self) -> bool {
        self >= Self::RestartServer
    }

    /// Those that take long to get over come less often.
    fn weight(self) -> usize {
        match self {
            Self::HalfOpenLine => 1,
            Self::RestartServer | Self::FreezeServer | Self::FreezePublisher => 2,
            Self::KillServer | Self::RollingRestart | Self::FreezeLine | Self::FreezeWorker => 3,
            Self::KillPublisher => 4,
            Self::KillWorker | Self::CutLine => 6,
        }
    }

    fn victims(self, random: &mut Rng) -> Range<Place> {
        let among = match self {
            // The veterans are spared.
            Self::KillWorker => WORKERS.start + 1..WORKERS.end,
            Self::KillPublisher => PUBLISHERS.start + 1..PUBLISHERS.end,
            Self::FreezeWorker => WORKERS,
            Self::FreezePublisher => PUBLISHERS,
            Self::CutLine | Self::FreezeLine | Self::HalfOpenLine if random.bool() => EVERYONE,
            _ => return EVERYONE,
        };
        let one = random.usize(among);
        one..one + 1
    }
}

/// Each of the `faults` comes once before any comes twice.
pub fn plan(seed: u64, faults: &[Fault], count: usize) -> Vec<Blow> {
    let (mut random, mut deck) = (Rng::with_seed(seed), faults.to_vec());
    random.shuffle(&mut deck);
    let weighted: Vec<_> = faults.iter().flat_map(|fault| vec![*fault; fault.weight()]).collect();
    deck.resize_with(count, || weighted[random.usize(..weighted.len())]);
    let blows = deck.into_iter().map(|fault| {
        let outlasts_lease = fault != Fault::CutLine && random.u8(..4) == 0;
        let lasts = Duration::from_millis(random.u64(50..2000));
        let lasts = if outlasts_lease { LEASE + lasts } else { lasts };
        Blow { fault, victims: fault.victims(&mut random), lasts }
    });
    blows.collect()
}
