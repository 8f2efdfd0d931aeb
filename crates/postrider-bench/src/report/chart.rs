//! The headline figures as SVG: a band for each server, and in it a panel for each step.

use std::fmt::Write;

use anyhow::{Result, ensure};

use super::{Report, ServerVersion, Summary, distinct, rounded};
use crate::rows::HEADLINE;
use crate::systems::Role;

const MARGIN: usize = 16;
const NAME_WIDTH: usize = 124;
const PANEL_WIDTH: usize = 172;
const LONGEST_BAR: f64 = 104.0;
const LINE: usize = 20;
const STYLE: &str = "text { font: 12px system-ui, sans-serif; fill: #1f2328 } \
    .title { font-weight: 600 } .note { fill: #59636e } line { stroke: #1f2328 }";

pub(super) fn draw(report: &Report) -> Result<String> {
    let headline: Vec<_> = report.results.iter().filter(|it| it.row == HEADLINE).collect();
    ensure!(!headline.is_empty(), "the run has no headline figures to draw");
    let steps = distinct(headline.iter().map(|it| (&it.step, it.unit)));
    let mut canvas = Canvas { body: String::new(), y: MARGIN + LINE / 2 };

    for (panel, (step, unit)) in steps.iter().enumerate() {
        canvas.text(panel_left(panel), "title", step)?;
        canvas.y += LINE - 4;
        let meaning =
            if unit.more_is_better() { "messages a second" } else { "ms; less is better" };
        canvas.text(panel_left(panel), "note", meaning)?;
        canvas.y -= LINE - 4;
    }
    canvas.y += LINE / 2;
    for ServerVersion { server, version } in &report.servers {
        let mut band: Vec<_> = headline.iter().filter(|it| it.server == *server).collect();
        if band.is_empty() {
            continue;
        }
        band.sort_by_key(|it| it.role);
        canvas.y += LINE * 3 / 2;
        let number = version.split([' ', '-']).next().unwrap_or_default();
        let name = if version.contains("MariaDB") { "mariadb".into() } else { server.to_string() };
        canvas.text(MARGIN, "title", &format!("{name} {number}"))?;
        for system in distinct(band.iter().map(|it| &it.system)) {
            canvas.y += LINE;
            canvas.text(MARGIN, "", system)?;
            for (panel, (step, _)) in steps.iter().enumerate() {
                let mut of_step = band.iter().filter(|it| it.step == **step);
                let longest = of_step.clone().map(|it| it.most).fold(0.0, f64::max);
                if let Some(summary) = of_step.find(|it| it.system == *system) {
                    canvas.bar(panel_left(panel), LONGEST_BAR / longest, summary)?;
                }
            }
        }
    }
    canvas.y += LINE * 3 / 2;
    let caption = format!(
        "Medians and ranges of {} runs, on {}. Each panel has its own scale. \
         The probe is a bare loop on the driver.",
        report.runs, report.machine
    );
    canvas.text(MARGIN, "note", &caption)?;

    let (width, height) = (panel_left(steps.len()), canvas.y + MARGIN);
    Ok(format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}'>\n\
         <style>{STYLE}</style>\n<rect width='100%' height='100%' fill='#fff'/>\n{}</svg>\n",
        canvas.body
    ))
}

struct Canvas {
    body: String,
    /// The baseline of the current line of text.
    y: usize,
}

impl Canvas {
    fn text(&mut self, x: usize, class: &str, text: &str) -> std::fmt::Result {
        let escaped = text.replace('&', "&amp;").replace('<', "&lt;");
        writeln!(self.body, "<text x='{x}' y='{}' class='{class}'>{escaped}</text>", self.y)
    }

    fn bar(&mut self, left: usize, pixels_per_unit: f64, summary: &Summary) -> std::fmt::Result {
        let colour = match summary.role {
            Role::Postrider => "#2f7de1",
            Role::Variant => "#94bff5",
            Role::Probe => "#c3c9d0",
            Role::Peer => "#eba04a",
        };
        let (top, middle, width) = (self.y - 11, self.y - 4, summary.median * pixels_per_unit);
        let [from, to] = [summary.least, summary.most].map(|it| left as f64 + it * pixels_per_unit);
        writeln!(
            self.body,
            "<rect x='{left}' y='{top}' width='{width:.1}' height='14' fill='{colour}'/>"
        )?;
        writeln!(self.body, "<line x1='{from:.1}' x2='{to:.1}' y1='{middle}' y2='{middle}'/>")?;
        self.text(to as usize + 5, "", &rounded(summary.median))
    }
}

fn panel_left(panel: usize) -> usize {
    MARGIN + NAME_WIDTH + panel * PANEL_WIDTH
}
