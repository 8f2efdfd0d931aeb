//! Checks the book against the promises.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::{Duration, Instant};

use postrider::DeadReason;

use crate::backend::Kind;
use crate::book::{Answer, Book, Call, Incident, PUBLISHERS, Place, Run};
use crate::entry::Entry;
use crate::options::Options;
use crate::schedule::Fault;

/// A half-open connection shows only as silence, which it takes this much longer to give up on.
const SILENCE: Duration = Duration::from_secs(35);

pub type DeadLetter = (Option<Entry>, Option<DeadReason>);

/// How things stood after a fault. The pairs are the veterans'.
#[derive(Debug)]
pub struct Sample {
    pub fault: Fault,
    pub resumed_after: Duration,
    pub memory: [u64; 2],
    pub connections: [u64; 2],
}

#[derive(Default)]
pub struct Report {
    figures: Vec<String>,
    pub violations: Vec<String>,
}

pub fn audit(options: &Options, mut book: Book, dead: &[DeadLetter], samples: &[Sample]) -> Report {
    let mut report = Report { violations: std::mem::take(&mut book.violations), figures: vec![] };
    let Options { backend, seed, .. } = options;
    report.figures.push(format!("{backend:?}, seed {seed}, {} faults", samples.len()));
    book.runs.sort_by_key(|run| run.number);
    let deaths = report.check_dead_letters(&book, dead);
    report.check_entries(&book, &deaths, options.backend);
    let waited = |run: &Run| run.at - book.calls[book.lines[run.number].call].started;
    let longest = book.runs.iter().map(waited).max().unwrap_or_default();
    report.figures.push(format!("longest from a publish to a run: {longest:.1?}"));
    report.check_resumption(samples, options.resume_within);
    for (index, veteran) in ["worker", "publisher"].into_iter().enumerate() {
        let series = |read: fn(&Sample) -> [u64; 2]| samples.iter().map(move |s| read(s)[index]);
        report.check_flat(&format!("the {veteran}'s MiB"), series(|s| s.memory).collect(), 8);
        let connections = series(|s| s.connections).collect();
        report.check_flat(&format!("the {veteran}'s connections"), connections, 5);
    }
    report
}

impl Report {
    /// With messages still on the server, no account can be drawn up.
    pub fn broken_off(cause: String) -> Self {
        Self { figures: vec!["The run was broken off".into()], violations: vec![cause] }
    }

    /// Returns how many dead letters each entry has.
    fn check_dead_letters(&mut self, book: &Book, dead: &[DeadLetter]) -> HashMap<usize, usize> {
        let (mut deaths, mut quarantined) = (HashMap::new(), 0);
        for (entry, reason) in dead {
            let is_sent =
                |entry: &&Entry| entry.digest() == Entry::new(book.seed, entry.number).digest();
            let Some(entry) = entry.as_ref().filter(is_sent) else {
                self.violations.push("a dead letter was changed".into());
                continue;
            };
            *deaths.entry(entry.number).or_default() += 1;
            if *reason == Some(DeadReason::Crashed) {
                quarantined += 1;
                // No entry kills its worker, so it takes faults that strike it again and again.
                let since = book.calls[book.lines[entry.number].call].started;
                let until = book
                    .runs
                    .iter()
                    .rfind(|run| run.number == entry.number)
                    .map_or(since, |run| run.at);
                let blows = book
                    .incidents
                    .iter()
                    .filter(|it| it.during.end >= since && it.during.start <= until);
                if blows.count() < 3 {
                    self.violations.push(format!("entry {} was blamed for a crash", entry.number));
                }
            } else if !entry.fate().is_death() {
                self.violations.push(format!("entry {} died of {reason:?}", entry.number));
            }
        }
        self.figures.push(format!("dead-lettered {}, as crashed {quarantined}", deaths.len()));
        deaths
    }

    fn check_entries(&mut self, book: &Book, deaths: &HashMap<usize, usize>, backend: Kind) {
        let (mut runs, mut duplicates) = (&book.runs[..], BTreeMap::<_, usize>::new());
        let (mut handled, mut refused, mut unknown, mut arrived, mut lost) = (0, 0, 0, 0, 0);
        for (number, line) in book.lines.iter().enumerate() {
            let own;
            (own, runs) = runs.split_at(runs.iter().take_while(|run| run.number == number).count());
            let deaths = deaths.get(&number).copied().unwrap_or(0);
            let endings = own.iter().filter(|run| run.is_last).count();
            let is_handled = endings > 0 && !Entry::new(book.seed, number).fate().is_death();
            let has_appeared = !own.is_empty() || deaths > 0;
            handled += usize::from(is_handled);
            refused += usize::from(line.answer == Answer::Refused);
            unknown += usize::from(line.answer == Answer::Unknown);
            arrived += usize::from(line.answer == Answer::Unknown && has_appeared);
            if line.answer == Answer::Refused && has_appeared {
                self.violations.push(format!("entry {number} was refused, and yet appeared"));
            }
            if (line.answer == Answer::Accepted || has_appeared) && !is_handled && deaths == 0 {
                lost += 1;
                self.violations.push(format!("entry {number} was lost, after {} runs", own.len()));
            }
            let extra = endings.max(deaths).saturating_sub(1);
            if extra > 0 {
                let cause = explain(&book.calls[line.call], own, &book.incidents, backend);
                *duplicates.entry(cause).or_default() += extra;
                if cause.is_none() {
                    self.violations
                        .push(format!("entry {number} ran twice, with no fault to blame"));
                }
            }
        }
        let causes = duplicates.iter().map(|(cause, count)| match cause {
            Some(fault) => format!(", {count} from {fault:?}"),
            None => format!(", {count} unexplained"),
        });
        self.figures.extend([
            format!("accepted {}, refused {refused}", book.accepted),
            format!("unknown {unknown}, of which {arrived} arrived"),
            format!("handled {handled}, lost {lost}"),
            format!(
                "duplicates {}{}",
                duplicates.values().sum::<usize>(),
                String::from_iter(causes)
            ),
        ]);
    }

    fn check_resumption(&mut self, samples: &[Sample], limit: Duration) {
        for (is_silent, limit) in [(false, limit), (true, limit + SILENCE)] {
            let chosen = samples.iter().filter(|s| (s.fault == Fault::HalfOpenLine) == is_silent);
            let Some(slowest) = chosen.max_by_key(|sample| sample.resumed_after) else { continue };
            let Sample { fault, resumed_after, .. } = slowest;
            let figure = format!("slowest to resume: {resumed_after:.1?} after {fault:?}");
            if *resumed_after > limit {
                self.violations.push(format!("{figure}, and the limit is {limit:?}"));
            }
            self.figures.push(figure);
        }
    }

    /// The first third of a run warms up. The last may need a fifth more than the second, and `slack`.
    fn check_flat(&mut self, what: &str, series: Vec<u64>, slack: u64) {
        let peaks =
            series.chunks(series.len().div_ceil(3).max(1)).filter_map(|third| third.iter().max());
        let peaks: Vec<_> = peaks.copied().collect();
        let figure = format!("{what}, at most in each third: {peaks:?}");
        if let [first, second, last] = peaks[..]
            && let earlier = first.max(second)
            && last > earlier + earlier / 5 + slack
        {
            self.violations.push(figure.clone());
        }
        self.figures.push(figure);
    }
}

/// The fault that can have made an entry run twice, if there was one.
fn explain(call: &Call, runs: &[Run], incidents: &[Incident], backend: Kind) -> Option<Fault> {
    let (first, last) = (runs.first()?.at, runs.last()?.at);
    let between = |from: Instant, to: Instant, was_hit: &dyn Fn(Place) -> bool| {
        let fits = |incident: &&Incident| {
            !matches!(incident.fault, Fault::RollingRestart | Fault::KillPublisher)
                && incident.during.start <= to
                && incident.during.end >= from
                && incident.victims.clone().any(was_hit)
        };
        incidents.iter().find(fits).map(|incident| incident.fault)
    };
    let moves_by_copy = matches!(backend, Kind::Rabbitmq | Kind::RabbitmqCluster);
    // The result of a run was lost; or the answer to the publish; or the ack after a copy.
    between(first, last, &|place| runs.iter().any(|run| run.worker == place))
        .or_else(|| between(call.started, call.answered.unwrap_or(last), &|p| p == call.publisher))
        .or_else(|| between(call.started, last, &|p| moves_by_copy && !PUBLISHERS.contains(&p)))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.figures.join("\n  "))?;
        self.violations.iter().take(10).try_for_each(|violation| writeln!(f, "  ! {violation}"))?;
        match self.violations.len() {
            0 => writeln!(f, "passed"),
            count => writeln!(f, "FAILED, with {count} violations"),
        }
    }
}
