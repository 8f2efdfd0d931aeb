//! Judges a server by its `INFO`, since managed services often refuse `CONFIG`.

use postrider_core::{Error, ErrorKind, Result};

use crate::settings::Settings;

/// Returns whether the server is a node of a cluster.
pub fn judge(info: &str, settings: &Settings) -> Result<bool> {
    let field = |name: &str| {
        let mut fields = info.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| *key == name).map_or("", |(_, value)| value.trim())
    };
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
