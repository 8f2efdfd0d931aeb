//! Checks the broker's version, alarms and queues.

use postrider_core::Result;
use postrider_core::transport::{Finding, Severity};
use postrider_syntax::name::check_queue;

use super::management;
use crate::broker::Broker;
use crate::delay::UNROUTED;

pub async fn diagnose(broker: &Broker) -> Result<Vec<Finding>> {
    let (major, minor) = broker.control.live().await?.version;
    let version = Finding::fine(format!("RabbitMQ is version {major}.{minor}"));
    let mut findings = vec![version.unless(
        (major, minor) >= (3, 10),
        Severity::Problem,
        "upgrade it to 3.10 or later",
    )];
    if let Some(stranded @ 1..) = broker.declarer().await?.depth(UNROUTED).await? {
        let advice = "their exchange's last hop was deleted; move them back in the management UI";
        findings.push(Finding::warning(
            format!("{stranded} delayed messages are stranded in {UNROUTED}"),
            advice,
        ));
    }
    // If it cannot be reached, the listing of the queues says so.
    if let Ok(alarms) = management::alarms(&broker.settings).await {
        let text = if alarms.is_empty() {
            "no node has an alarm".into()
        } else {
            format!("alarms block publishing: {}", alarms.join(", "))
        };
        findings.push(Finding::fine(text).unless(
            alarms.is_empty(),
            Severity::Problem,
            "free memory or disk, or drain the longest queues",
        ));
    }
    for (name, details) in management::queues(&broker.settings).await.unwrap_or_default() {
        let is_ours =
            broker.settings.namespace.strip(&name).is_some_and(|name| check_queue(name).is_ok());
        if is_ours && !details.durable && !details.exclusive {
            let found = Finding::fine(format!("the queue {name:?} is not durable"));
            findings.push(found.unless(
                false,
                Severity::Problem,
                "a restart loses its messages; drain and delete it, and let a worker declare it",
            ));
        }
    }
    Ok(findings)
}
