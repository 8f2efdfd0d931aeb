//! The commands that show how things stand.

use anyhow::{Result, bail};
use postrider::admin::{BindingInfo, Listing, QueueInfo, Severity};

use crate::output::{self, age, count, cut, several};
use crate::session::Session;

pub async fn queues(session: &Session, names: &[String]) -> Result<()> {
    let (admin, mut queues) = (session.admin().await?, Vec::new());
    for name in names {
        queues.push(admin.queue(name).await?);
    }
    let mut has_gap = false;
    if names.is_empty() {
        let listed = admin.overview().await?.queues;
        has_gap = listed.gap.is_some();
        queues = whole(listed);
    }
    let row = |QueueInfo { name, counts, paused, workers, .. }: &QueueInfo| {
        let oldest = if counts.ready > 0 {
            counts.oldest.map_or("unknown".into(), age)
        } else {
            String::new()
        };
        let [ready, delayed, running, dead] =
            [Some(counts.ready), counts.delayed, counts.running, counts.dead].map(|number| {
                let is_rough = number.is_some_and(|number| counts.is_rough(number));
                format!("{}{}", if is_rough { "~" } else { "" }, count(number))
            });
        [
            name.clone(),
            ready,
            delayed,
            running,
            dead,
            oldest,
            workers.to_string(),
            if *paused { "paused" } else { "" }.into(),
        ]
    };
    match session.json {
        true => output::json(&queues),
        false if queues.is_empty() => output::lines([if has_gap {
            "No queue has a live worker."
        } else {
            "No queue has a message or a live worker."
        }]),
        false => output::table(
            ["QUEUE", ">READY", ">DELAYED", ">RUNNING", ">DEAD", ">OLDEST", ">WORKERS", ""],
            queues.iter().map(row),
        ),
    }
}

pub async fn workers(session: &Session) -> Result<()> {
    let workers = session.admin().await?.workers().await?;
    let rows = workers.iter().flat_map(|worker| {
        worker.consumers.iter().map(|consumer| {
            let stuck = if consumer.stuck > 0 {
                format!(", {} stuck", consumer.stuck)
            } else {
                String::new()
            };
            [
                worker.name.clone(),
                worker.host.clone(),
                worker.process.to_string(),
                age(worker.started_at),
                consumer.queue.clone(),
                format!("{:?}{stuck}", consumer.status).to_lowercase(),
                format!("{}/{}", consumer.running, consumer.concurrency),
                consumer.stats.acked.to_string(),
                cut(consumer.last_error.as_deref().unwrap_or_default(), 60),
            ]
        })
    });
    match session.json {
        true => output::json(&workers),
        false if workers.is_empty() => {
            output::lines(["No worker has checked in within the last 15 seconds."])
        }
        false => output::table(
            [
                "WORKER",
                "HOST",
                ">PROCESS",
                ">UP",
                "QUEUE",
                "STATUS",
                ">RUNNING",
                ">ACKED",
                "LAST ERROR",
            ],
            rows,
        ),
    }
}

pub async fn bindings(session: &Session) -> Result<()> {
    let bindings = whole(session.admin().await?.bindings().await?);
    let row = |BindingInfo { exchange, pattern, queue, .. }| [exchange, pattern, queue];
    match session.json {
        true => output::json(&bindings),
        false if bindings.is_empty() => output::lines(["No queue is bound to an exchange."]),
        false => output::table(["EXCHANGE", "PATTERN", "QUEUE"], bindings.into_iter().map(row)),
    }
}

pub async fn doctor(session: &Session) -> Result<()> {
    let findings = session.admin().await?.diagnose().await?;
    if session.json {
        output::json(&findings)?;
    } else {
        output::lines(["ok       the server answers"])?;
        for finding in &findings {
            let label = match finding.severity {
                Severity::Fine => "ok",
                Severity::Warning => "warning",
                _ => "PROBLEM",
            };
            let advice = Some(&finding.advice)
                .filter(|advice| !advice.is_empty())
                .map(|advice| format!("{:9}{advice}", ""));
            output::lines([format!("{label:9}{}", finding.text)].into_iter().chain(advice))?;
        }
    }
    match findings.iter().filter(|finding| finding.severity == Severity::Problem).count() {
        0 => Ok(()),
        problems => bail!("found {}", several(problems as u64, "problem")),
    }
}

/// The items, after a warning if there may be more.
pub fn whole<T>(listing: Listing<T>) -> Vec<T> {
    listing.gap.iter().for_each(|gap| {
        output::note(format_args!(
            "warning: this covers only what live workers consume, so name any other queue: {gap}"
        ))
    });
    listing.items
}
