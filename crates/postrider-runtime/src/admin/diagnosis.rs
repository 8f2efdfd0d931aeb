use std::collections::BTreeSet;

use postrider_core::Result;
use postrider_core::transport::{Finding, Severity};

use super::{Admin, BindingInfo, Overview, QueueInfo, WorkerInfo};
use crate::outbox;

impl Admin {
    /// Checks the server's version and durability, the queues, the bindings and the workers.
    pub async fn diagnose(&self) -> Result<Vec<Finding>> {
        let admin = self.transport()?;
        let mut findings = self.patiently(|| admin.diagnose()).await?;
        let (Overview { queues, workers }, bindings) =
            (self.overview().await?, self.bindings().await?);
        findings.push(match queues.gap {
            Some(gap) => Finding::warning("only the queues of live workers were checked", gap),
            None => Finding::fine(format!(
                "queues: {}, bindings: {}, live workers: {}",
                queues.items.len(),
                bindings.items.len(),
                workers.len()
            )),
        });
        findings.extend(queues.items.iter().flat_map(of_queue));
        let wanted: BTreeSet<_> = workers.iter().flat_map(WorkerInfo::bindings).collect();
        let consumers = || workers.iter().flat_map(|worker| &worker.consumers);
        let unwanted = bindings.items.iter().filter(|binding| !wanted.contains(binding));
        findings
            .extend(unwanted.map(|it| leftover(it, consumers().any(|one| one.queue == it.queue))));
        for QueueInfo { name, counts, .. } in &queues.items {
            let error = consumers()
                .filter(|one| one.queue == *name)
                .find_map(|one| one.last_error.as_ref());
            findings.extend(error.filter(|_| counts.delayed > Some(0)).map(|error| {
                Finding::warning(format!("the queue {name:?} has delayed messages, and its last error was: {error}"), "they may be waiting for another attempt; `postrider peek --state delayed` shows them")
            }));
        }
        findings.extend(workers.iter().filter(|worker| !worker.is_ready).map(unwell));
        Ok(findings)
    }
}

fn of_queue(
    QueueInfo { name, counts, paused, workers }: &QueueInfo,
) -> impl Iterator<Item = Finding> {
    let (waiting, dead) = (counts.ready + counts.delayed.unwrap_or(0), counts.dead.unwrap_or(0));
    let told = |count| format!("{}{count}", if counts.is_rough(count) { "about " } else { "" });
    let findings = [
        (*workers == 0 && waiting > 0).then(|| {
            Finding::warning(
                format!("no live worker consumes the queue {name:?} (waiting: {})", told(waiting)),
                match &**name {
                    outbox::QUEUE => "no relay is running; start `database.relay(&target)`",
                    _ => "start its worker; only if no worker ever will, as after a typing mistake, `postrider purge` empties it",
                },
            )
        }),
        paused.then(|| Finding::warning(format!("the queue {name:?} is paused"), "`postrider resume` ends that")),
        (dead > 0).then(|| Finding::warning(format!("the queue {name:?} has dead letters: {}", told(dead)), "`postrider dead list` shows why")),
        counts.dead.is_none().then(|| Finding::warning(format!("the dead letters of the queue {name:?} cannot be counted while another program reads them"), "`postrider dead list` waits for its turn")),
    ];
    findings.into_iter().flatten()
}

fn leftover(BindingInfo { exchange, queue, pattern }: &BindingInfo, has_worker: bool) -> Finding {
    Finding::warning(
        format!(
            "no live worker asks for the binding of the queue {queue:?} to {pattern:?} on the exchange {exchange:?}"
        ),
        match has_worker {
            true => {
                "it goes on filling that queue; if it is left over from an older worker, `postrider unbind` removes it"
            }
            false => {
                "it keeps messages for a worker that is down; `postrider unbind` it only if that worker is gone for good"
            }
        },
    )
}

fn unwell(WorkerInfo { name, host, is_live, .. }: &WorkerInfo) -> Finding {
    Finding::warning(
        format!("the worker {name:?} on {host:?} is not ready"),
        "`postrider workers` shows its last error",
    )
    .unless(
        *is_live,
        Severity::Problem,
        "a consumer has stalled, or its handlers block their threads; restart it",
    )
}
