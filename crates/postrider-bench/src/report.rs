/// The figure for each step of one run.
pub type Run = Vec<(&'static str, f64)>;

/// Prints the median and the range of each step, and its ratio to the last system's median.
pub fn print(systems: &[(&str, Vec<Run>)]) {
    let Some((baseline, baseline_runs)) = systems.last() else { return };
    for (system, runs) in systems.iter().filter(|(_, runs)| !runs.is_empty()) {
        println!("{system}");
        for (step, _) in runs.first().into_iter().flatten() {
            let Some([least, median, most]) = spread(runs, step) else { continue };
            let ratio = spread(baseline_runs, step).filter(|_| system != baseline);
            let ratio = ratio.map(|[_, theirs, _]| format!("  {:.2}x {baseline}", median / theirs));
            println!(
                "  {step:<11}{median:>9.0}  ({least:.0} to {most:.0}){}",
                ratio.unwrap_or_default()
            );
        }
    }
}

fn spread(runs: &[Run], step: &str) -> Option<[f64; 3]> {
    let of_step = runs.iter().flatten().filter(|(name, _)| *name == step);
    let mut figures: Vec<_> = of_step.map(|(_, figure)| *figure).collect();
    figures.sort_by(f64::total_cmp);
    Some([*figures.first()?, figures[figures.len() / 2], *figures.last()?])
}

/// The most that this process has had resident, on Linux.
pub fn peak_memory() -> std::io::Result<String> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    Ok(peak.unwrap_or("unknown").trim().into())
}
