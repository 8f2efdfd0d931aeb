//! What a run gathers as it goes.

use anyhow::Error;

use super::{Failure, ServerVersion, SystemNote};
use crate::figure::{Figure, Target, Unit};
use crate::servers::Server;
use crate::systems::{Contender, Role};

#[derive(Default)]
pub struct Samples {
    pub(super) servers: Vec<ServerVersion>,
    pub(super) systems: Vec<SystemNote>,
    pub(super) series: Vec<Series>,
    pub(super) failures: Vec<Failure>,
}

#[derive(Clone, Copy)]
pub struct TrialKey {
    pub server: Server,
    pub row: &'static str,
    pub contender: &'static Contender,
}

/// One system's figures for one step, a value for each run.
pub(super) struct Series {
    pub key: TrialKey,
    pub step: String,
    pub unit: Unit,
    pub targets: Vec<Target>,
    pub values: Vec<f64>,
}

impl Samples {
    pub fn note_server(&mut self, server: Server, version: String) {
        self.servers.push(ServerVersion { server, version });
    }

    pub fn add(&mut self, key: TrialKey, figures: Vec<Figure>) {
        self.note_system(key);
        for Figure { step, value, unit, targets } in figures {
            let is_same = |series: &&mut Series| {
                series.is_step(key.server, key.row, &step)
                    && series.key.contender.name == key.contender.name
            };
            match self.series.iter_mut().find(is_same) {
                Some(series) => series.values.push(value),
                None => self.series.push(Series { key, step, unit, targets, values: vec![value] }),
            }
        }
    }

    pub fn note_failure(&mut self, TrialKey { server, row, contender }: TrialKey, error: &Error) {
        let trial = Some(format!("{row}, {}", contender.name));
        self.fail(Failure {
            server,
            trial,
            is_of_peer: contender.role == Role::Peer,
            error: format!("{error:#}"),
        });
    }

    pub fn note_server_failure(&mut self, server: Server, error: &Error) {
        self.fail(Failure { server, trial: None, is_of_peer: false, error: format!("{error:#}") });
    }

    fn fail(&mut self, failure: Failure) {
        eprintln!("{failure}");
        self.failures.push(failure);
    }

    fn note_system(&mut self, TrialKey { server, contender, .. }: TrialKey) {
        let versions: Vec<_> = contender
            .crates
            .iter()
            .map(|name| format!("{name} {}", locked_version(name)))
            .collect();
        let note = SystemNote {
            server,
            system: contender.name.into(),
            versions: versions.join(", "),
            settings: contender.settings.into(),
            guarantees: contender.guarantees.into(),
        };
        if !self.systems.contains(&note) {
            self.systems.push(note);
        }
    }
}

impl Series {
    pub fn is_step(&self, server: Server, row: &str, step: &str) -> bool {
        self.key.server == server && self.key.row == row && self.step == step
    }

    /// The least, the median and the most.
    pub fn spread(&self) -> [f64; 3] {
        let mut sorted = self.values.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        [sorted[0], sorted[last / 2].midpoint(sorted[last.div_ceil(2)]), sorted[last]]
    }

    pub fn median(&self) -> f64 {
        self.spread()[1]
    }
}

fn locked_version(name: &str) -> &'static str {
    let entry =
        include_str!("../../Cargo.lock").split_once(&format!("name = \"{name}\"\nversion = \""));
    entry.and_then(|(_, rest)| rest.split('"').next()).unwrap_or("of an unknown version")
}
