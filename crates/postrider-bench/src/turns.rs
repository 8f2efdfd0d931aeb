//! The order of a run: server by server, the systems take turns at each row.

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::options::RunOptions;
use crate::report::{Report, Samples, TrialKey};
use crate::rows::{self, Row};
use crate::servers::{Host, Server};
use crate::systems::{self, Contender};
use crate::trial::Trial;

struct Turns<'a> {
    options: &'a RunOptions,
    interrupted: CancellationToken,
    samples: Samples,
}

pub async fn run(options: &RunOptions) -> Result<Report> {
    let rows = rows::select(&options.rows, &options.skip)?;
    systems::check_names(&options.systems)?;
    let mut turns = Turns { options, interrupted: interruption()?, samples: Samples::default() };
    let servers = chosen_servers(options)?;
    ensure!(
        servers.iter().any(|(server, _)| !turns.schedule(*server, &rows).is_empty()),
        "none of these systems runs one of these rows on one of these servers"
    );
    for (server, url) in servers {
        let schedule = turns.schedule(server, &rows);
        if schedule.is_empty() || turns.interrupted.is_cancelled() {
            continue;
        }
        if let Err(error) = turns.run_on(server, url, schedule).await {
            turns.samples.note_server_failure(server, &error);
        }
    }
    Ok(Report::new(options, turns.samples, turns.interrupted.is_cancelled()))
}

impl Turns<'_> {
    fn schedule(
        &self,
        server: Server,
        rows: &[&'static Row],
    ) -> Vec<(&'static Row, &'static Contender)> {
        let names = &self.options.systems;
        let mut schedule = Vec::new();
        for run in 0..self.options.runs as usize {
            for &row in rows.iter().filter(|row| row.servers.contains(&server)) {
                let mut contenders: Vec<_> = systems::on(server)
                    .filter(|contender| {
                        names.is_empty() || names.iter().any(|name| name == contender.name)
                    })
                    .filter(|contender| (row.admits)(contender))
                    .map(|contender| (row, contender))
                    .collect();
                // No system always goes first, or always follows the same clean-up.
                let places = contenders.len().max(1);
                contenders.rotate_left(run % places);
                schedule.extend(contenders);
            }
        }
        schedule
    }

    async fn run_on(
        &mut self,
        server: Server,
        url: Option<&str>,
        schedule: Vec<(&Row, &'static Contender)>,
    ) -> Result<()> {
        let host = Host::open(server, url)?;
        self.samples.note_server(server, host.version().await?);
        for (turn, (row, contender)) in schedule.iter().enumerate() {
            if self.interrupted.is_cancelled() {
                break;
            }
            eprintln!("{server} {}/{}: {}, {}", turn + 1, schedule.len(), row.name, contender.name);
            self.take_turn(&host, row, contender).await?;
        }
        Ok(())
    }

    async fn take_turn(
        &mut self,
        host: &Host,
        row: &Row,
        contender: &'static Contender,
    ) -> Result<()> {
        let RunOptions { size, timeout, .. } = *self.options;
        let place = host.create_place().await?;
        let key = TrialKey { server: place.server, row: row.name, contender };
        let trial = Trial { row: row.name.into(), system: contender.name.into(), place, size };
        let patience = if row.lasts_the_duration { timeout + size.duration } else { timeout };
        let mut figures = Vec::new();
        let outcome =
            self.interrupted.run_until_cancelled(trial.supervise(patience, &mut figures)).await;
        self.samples.add(key, figures);
        if let Some(Err(error)) = outcome {
            self.samples.note_failure(key, &error);
        }
        host.remove_place(&trial.place, row.numbered_queues).await.context("cleaning up")
    }
}

fn chosen_servers(options: &RunOptions) -> Result<Vec<(Server, Option<&str>)>> {
    let mut chosen = Vec::new();
    for url in &options.urls {
        let server = Server::of_url(url)?;
        ensure!(
            chosen.iter().all(|(other, _)| *other != server),
            "there are two URLs for {server}"
        );
        chosen.push((server, Some(url.as_str())));
    }
    let is_default = options.servers.is_empty() && chosen.is_empty();
    let private = if is_default { Server::ALL } else { &options.servers };
    for &server in private.iter().chain([&Server::None]) {
        if chosen.iter().all(|(other, _)| *other != server) {
            chosen.push((server, None));
        }
    }
    Ok(chosen)
}

/// An interrupted run still cleans up, stops its servers and reports what it has.
fn interruption() -> Result<CancellationToken> {
    let interrupted = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signals, interrupted) = (signal(kind)?, interrupted.clone());
        tokio::spawn(async move {
            signals.recv().await;
            interrupted.cancel();
        });
    }
    Ok(interrupted)
}
