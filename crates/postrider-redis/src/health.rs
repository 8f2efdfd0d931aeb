//! Judges a server by its `INFO`, since managed services often refuse `CONFIG`.

use postrider_core::transport::{Finding, Severity};
use postrider_core::{Error, ErrorKind, Result};

use crate::settings::{Place, Settings};

/// Returns whether the server is a node of a cluster.
pub fn judge(info: &str, settings: &Settings) -> Result<bool> {
    let field = |name| field(info, name);
    let refuse = |cause: String| Err(Error::new(ErrorKind::Refused, cause));
    if [field("redis_mode"), field("server_mode")].contains(&"sentinel") {
        return refuse("it is a Sentinel; write `redis+sentinel://host/group`".into());
    }
    let version = field("redis_version");
    if version
        .split('.')
        .next()
        .and_then(|major| major.parse::<u32>().ok())
        .is_some_and(|major| major < 7)
    {
        return refuse(format!("it is Redis {version}, and Postrider needs 7 or later"));
    }
    let policy = field("maxmemory_policy");
    if policy.starts_with("allkeys") && !settings.allow_eviction {
        return refuse(format!(
            "its `maxmemory-policy` is `{policy}`, which deletes queues when memory runs short; set \
             it to `noeviction`, or accept that with `allow_eviction=true` in the URL"
        ));
    }
    let is_cluster = field("cluster_enabled") == "1";
    // A cluster's replica points the way to its master.
    if field("role") == "slave" && !is_cluster {
        return Err(Error::unavailable("it is a replica, and takes no writes"));
    }
    if field("aof_enabled") == "0" {
        settings.warned_of_persistence.call_once(|| {
            tracing::warn!(
                "Redis has no append-only file, so a crash loses messages; set `appendonly yes`"
            );
        });
    }
    Ok(is_cluster)
}

/// `sync` is the server's `appendfsync`, if it tells.
pub fn findings(
    place: &Place,
    info: &str,
    sync: Option<&str>,
    settings: &Settings,
) -> Vec<Finding> {
    let found = |what: &str, value: &str| Finding::fine(format!("{what} is {value} at {place}"));
    let number = |name| field(info, name).parse::<u64>().unwrap_or(0);
    let (has_log, policy) = (number("aof_enabled") == 1, field(info, "maxmemory_policy"));
    let mut findings = vec![
        found("the version", field(info, "redis_version")),
        found("appendonly", if has_log { "yes" } else { "no" }).unless(
            has_log,
            Severity::Problem,
            "a crash loses every message since the last snapshot; set `appendonly yes`",
        ),
        found("maxmemory-policy", policy).unless(
            !policy.starts_with("allkeys"),
            Severity::Problem,
            "it deletes whole queues; set it to `noeviction`",
        ),
    ];
    if has_log {
        let advice = "a crash can lose the last second's messages, unless it is `always`";
        findings.push(found("appendfsync", sync.unwrap_or("unknown")).unless(
            sync == Some("always"),
            Severity::Warning,
            advice,
        ));
    }
    if let Some(percent) = (number("used_memory") * 100).checked_div(number("maxmemory")) {
        let advice = "at 100% publishes fail; raise `maxmemory`, or drain the longest queues";
        findings.push(found("the memory in use", &format!("{percent}%")).unless(
            percent < 90,
            Severity::Warning,
            advice,
        ));
    }
    if number("connected_slaves") > 0 && settings.replicas == 0 {
        let advice = "a failover can lose the latest messages, unless publishers have `replicas=1` in their URL";
        findings.push(Finding::warning(format!("the server at {place} has replicas"), advice));
    }
    findings
}

fn field<'a>(info: &'a str, name: &str) -> &'a str {
    let mut fields = info.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| *key == name).map_or("", |(_, value)| value.trim())
}

#[cfg(test)]
mod tests {
    use postrider_core::transport::Address;

    use super::*;

    #[test]
    fn a_server_before_version_7_is_refused() {
        let settings = Settings::read(Address::parse("redis://").unwrap()).unwrap();
        let error = judge("# Server\r\nredis_version:6.2.14\r\n", &settings).unwrap_err();
        assert_eq!(error.to_string(), "it is Redis 6.2.14, and Postrider needs 7 or later");
        assert!(judge("# Server\r\nredis_version:10.0.0\r\n", &settings).is_ok());
    }
}
