//! The report as text.

use std::fmt::{self, Display, Formatter};

use super::{Failure, Ratio, Report, ServerVersion, Summary, Verdict, distinct, rounded};

const HEADINGS: [&str; 8] =
    ["row", "step", "system", "median", "range", "to best peer", "to probe", "target"];

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "{}, {}. Runs: {}. Scale: {}.",
            self.finished_at, self.machine, self.runs, self.size.scale
        )?;
        writeln!(out, "{}", self.clocks)?;
        if !self.is_optimised {
            writeln!(out, "This is a debug build: its figures mean nothing.")?;
        }
        for ServerVersion { server, version } in &self.servers {
            writeln!(out, "\n== {server} {version}")?;
            write_aligned(
                out,
                &lines(self.results.iter().filter(|it| it.server == *server).collect()),
            )?;
            writeln!(out)?;
            for note in self.systems.iter().filter(|note| note.server == *server) {
                let line = format!(
                    "{} ({}): {}. {}",
                    note.system, note.versions, note.settings, note.guarantees
                );
                writeln!(out, "{}", line.trim_end())?;
            }
        }
        writeln!(out)?;
        for failure in &self.failures {
            writeln!(out, "{failure}")?;
        }
        let verdicts = || self.results.iter().flat_map(|summary| &summary.verdicts);
        let count = |holds| verdicts().filter(|verdict| verdict.holds == holds).count();
        let (held, missed, open) = (count(Some(true)), count(Some(false)), count(None));
        writeln!(out, "Targets: {held} hold, {missed} missed, {open} with no baseline in this run.")
    }
}

fn lines(summaries: Vec<&Summary>) -> Vec<[String; 8]> {
    let mut lines = vec![HEADINGS.map(String::from)];
    for (row, step) in distinct(summaries.iter().map(|it| (&it.row, &it.step))) {
        let mut of_step: Vec<_> =
            summaries.iter().filter(|it| it.row == *row && it.step == *step).collect();
        of_step.sort_by_key(|summary| summary.role);
        for (position, summary) in of_step.into_iter().enumerate() {
            let once = |text: &String| if position == 0 { text.clone() } else { String::new() };
            let verdicts: Vec<_> = summary.verdicts.iter().map(Verdict::to_string).collect();
            lines.push([
                once(row),
                once(step),
                summary.system.clone(),
                format!("{} {}", rounded(summary.median), summary.unit.symbol()),
                format!("{} to {}", rounded(summary.least), rounded(summary.most)),
                summary.to_best_peer.as_ref().map(Ratio::to_string).unwrap_or_default(),
                summary.to_probe.as_ref().map(|it| format!("{:.2}x", it.ratio)).unwrap_or_default(),
                verdicts.join("; "),
            ]);
        }
    }
    lines
}

fn write_aligned(out: &mut Formatter<'_>, lines: &[[String; 8]]) -> fmt::Result {
    let width = |column: usize| lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
    for line in lines {
        let cells =
            line.iter().enumerate().map(|(column, cell)| format!("{cell:<0$}  ", width(column)));
        writeln!(out, "{}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}

impl Display for Ratio {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{:.2}x {}", self.ratio, self.of)
    }
}

impl Display for Verdict {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Some(Ratio { ratio, .. }) = self.measured else {
            return write!(out, "no baseline: {}", self.target);
        };
        let word = if self.holds == Some(true) { "holds" } else { "MISSED" };
        write!(out, "{word} at {ratio:.2}x: {}", self.target)
    }
}

impl Display for Failure {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let trial = self.trial.as_ref().map(|trial| format!(" ({trial})")).unwrap_or_default();
        write!(out, "FAILED on {}{trial}: {}", self.server, self.error)
    }
}
