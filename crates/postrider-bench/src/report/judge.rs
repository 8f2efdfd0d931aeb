//! Compares Postrider's medians with their baselines in the same run.

use super::samples::{Series, TrialKey};
use super::{Ratio, Summary, Verdict, rounded};
use crate::figure::{Baseline, Target};
use crate::rows::HEADLINE;
use crate::systems::{Contender, Role};

pub(super) fn summarise(all: &[Series]) -> Vec<Summary> {
    all.iter().map(|series| Judge { all, series }.summary()).collect()
}

struct Judge<'a> {
    all: &'a [Series],
    series: &'a Series,
}

impl Judge<'_> {
    fn summary(&self) -> Summary {
        let Series { key: TrialKey { server, row, contender }, step, unit, targets, values } =
            self.series;
        let [least, median, most] = self.series.spread();
        let is_ours = contender.role <= Role::Variant;
        let applies = |target: &&Target| match contender.role {
            Role::Postrider => true,
            Role::Variant => matches!(target.baseline, Baseline::BestPeerOnSameQueueType),
            Role::Probe | Role::Peer => false,
        };
        Summary {
            server: *server,
            row: (*row).into(),
            step: step.clone(),
            system: contender.name.into(),
            role: contender.role,
            unit: *unit,
            samples: values.clone(),
            median,
            least,
            most,
            to_best_peer: self.ratio_to(&Baseline::BestPeer).filter(|_| is_ours),
            to_probe: self.ratio_to(&Baseline::Probe).filter(|_| is_ours),
            verdicts: targets.iter().filter(applies).map(|target| self.verdict(target)).collect(),
        }
    }

    fn verdict(&self, Target { factor, baseline }: &Target) -> Verdict {
        let unit = self.series.unit;
        let amount = |value: f64| format!("{} {}", rounded(value), unit.symbol());
        let bound = match baseline {
            Baseline::BestPeer => format!("{factor}x the best peer"),
            Baseline::BestPeerOnSameQueueType => {
                format!("{factor}x the best peer on this queue type")
            }
            Baseline::Probe => format!("{factor}x the probe"),
            Baseline::Headline(step) => format!("{factor}x the headline {step}"),
            Baseline::HeadlineDrainUpTo(rate) => {
                format!("{factor}x the lower of {} and the headline drain", amount(*rate))
            }
            Baseline::Step(step) => format!("{factor}x {step}"),
            Baseline::Ideal(value) => format!("{factor}x the ideal {}", amount(*value)),
            Baseline::Limit(value) => amount(factor * value),
        };
        let measured = self.ratio_to(baseline);
        let holds = |it: &Ratio| {
            if unit.more_is_better() { it.ratio >= *factor } else { it.ratio <= *factor }
        };
        Verdict {
            target: format!("at {} {bound}", if unit.more_is_better() { "least" } else { "most" }),
            holds: measured.as_ref().map(holds),
            measured,
        }
    }

    fn ratio_to(&self, baseline: &Baseline) -> Option<Ratio> {
        let Series { key: TrialKey { row, contender: ours, .. }, step, .. } = self.series;
        let rival = |admits: &dyn Fn(&Contender) -> bool| {
            self.best(row, step, admits).map(|best| (best.median(), best.key.contender.name))
        };
        let own = |row, step| self.best(row, step, &|it| it.name == ours.name).map(Series::median);
        let (value, of) = match baseline {
            Baseline::BestPeer => rival(&|it| it.role == Role::Peer)?,
            Baseline::BestPeerOnSameQueueType => rival(&|it| {
                it.role == Role::Peer && it.uses_classic_queue == ours.uses_classic_queue
            })?,
            Baseline::Probe => rival(&|it| it.role == Role::Probe)?,
            Baseline::Headline(step) => (own(HEADLINE, step)?, HEADLINE),
            Baseline::HeadlineDrainUpTo(rate) => (own(HEADLINE, "drain")?.min(*rate), "the lower"),
            Baseline::Step(step) => (own(row, step)?, step.as_str()),
            Baseline::Ideal(value) => (*value, "the ideal"),
            Baseline::Limit(value) => (*value, "the limit"),
        };
        (value > 0.0).then(|| Ratio { ratio: self.series.median() / value, of: of.into() })
    }

    fn best(&self, row: &str, step: &str, admits: &dyn Fn(&Contender) -> bool) -> Option<&Series> {
        let merit = |it: &Series| if it.unit.more_is_better() { it.median() } else { -it.median() };
        let of_step = self.all.iter().filter(|it| it.is_step(self.series.key.server, row, step));
        of_step.filter(|it| admits(it.key.contender)).max_by(|a, b| merit(a).total_cmp(&merit(b)))
    }
}
