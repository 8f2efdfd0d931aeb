use std::collections::BTreeSet;

use postrider_core::Result;
use postrider_core::transport::{Finding, Severity};

use super::{Admin, BindingInfo, Overview, QueueInfo, WorkerInfo};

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
        findings.extend(
            bindings.items.iter().filter(|binding| !wanted.contains(binding)).map(leftover),
        );
        findings.extend(workers.iter().filter(|worker| !worker.is_ready).map(unwell));
        Ok(findings)
    }
}

fn of_queue(
    QueueInfo { name, counts, paused, workers }: &QueueInfo,
) -> impl Iterator<Item = Finding> {
    let (waiting, dead) = (counts.ready + counts.delayed.unwrap_or(0), counts.dead.unwrap_or(0));
    let findings = [
        (*workers == 0 && waiting > 0).then(|| {
            Finding::warning(
                format!("no live worker consumes the queue {name:?}, where {waiting} messages wait"),
                "start its worker; if the queue is a typing mistake or no longer needed, `postrider purge` empties it",
            )
        }),
        paused.then(|| Finding::warning(format!("the queue {name:?} is paused"), "`postrider resume` ends that")),
        (dead > 0).then(|| Finding::warning(format!("the queue {name:?} has {dead} dead letters"), "`postrider dead list` shows why")),
    ];
    findings.into_iter().flatten()
}

fn leftover(BindingInfo { exchange, queue, pattern }: &BindingInfo) -> Finding {
    Finding::warning(
        format!(
            "no live worker asks for the binding of the queue {queue:?} to {pattern:?} on the exchange {exchange:?}"
        ),
        "it goes on filling that queue; if it is left over from an older worker, `postrider unbind` removes it",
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
