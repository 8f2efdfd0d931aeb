//! Settings that come from outside the program.

#[cfg(feature = "config")]
mod load;
mod text;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use postrider_core::transport::Namespace;
use postrider_core::{Error, Result};
use postrider_syntax::unknown;
use serde::Deserialize;

/// Where to connect, and how workers run. Any serde source can fill it, and an unknown key is an error.
///
/// For a queue, its entry in [`queues`](Self::queues) comes first, then what the code says, and then
/// the values here.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The transport.
    pub url: Option<String>,
    /// Keeps this environment apart from others on the server.
    pub namespace: Option<String>,
    /// What workers go by in dead letters and reports. The default is the host's name.
    pub host_id: Option<String>,
    /// How long a handler may run.
    #[serde(deserialize_with = "text::duration")]
    pub timeout: Option<Duration>,
    /// How many of a queue's messages are handled at once.
    #[serde(deserialize_with = "text::count")]
    pub concurrency: Option<usize>,
    /// How failed messages are retried.
    pub retry: RetryConfig,
    /// How soon a dead worker's messages come back.
    #[serde(deserialize_with = "text::duration")]
    pub lease: Option<Duration>,
    /// How long a shutdown waits for running handlers.
    #[serde(deserialize_with = "text::duration")]
    pub grace: Option<Duration>,
    /// Overrides, by the queue's name.
    pub queues: BTreeMap<String, QueueConfig>,
}

/// What overrides the code for one queue.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct QueueConfig {
    /// The only worker that this is for. Without it, every worker must have the queue.
    pub worker: Option<String>,
    /// How long a handler may run.
    #[serde(deserialize_with = "text::duration")]
    pub timeout: Option<Duration>,
    /// How many messages are handled at once.
    #[serde(deserialize_with = "text::count")]
    pub concurrency: Option<usize>,
    /// How failed messages are retried.
    pub retry: RetryConfig,
    /// How many messages start in each period, written as `100/s`.
    #[serde(deserialize_with = "text::rate")]
    pub rate_limit: Option<(u32, Duration)>,
}

/// The parts of a retry policy that are to change.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RetryConfig {
    /// The number of attempts, which includes the first.
    #[serde(deserialize_with = "text::count")]
    pub attempts: Option<u32>,
    /// The wait before the first retry.
    #[serde(deserialize_with = "text::duration")]
    pub first_wait: Option<Duration>,
    /// What the waits double up to.
    #[serde(deserialize_with = "text::duration")]
    pub longest_wait: Option<Duration>,
}

impl Config {
    /// The URL with the namespace in it.
    pub fn full_url(&self) -> Result<String> {
        let missing =
            || Error::invalid("the configuration has no `url`; set that, or POSTRIDER_URL");
        let url = self.url.as_deref().ok_or_else(missing)?.trim();
        let Some(namespace) = &self.namespace else { return Ok(url.into()) };
        let invalid =
            |cause| Error::invalid(format!("the configuration's `namespace` is invalid: {cause}"));
        namespace.parse::<Namespace>().map_err(invalid)?;
        Ok(format!("{url}{}namespace={namespace}", if url.contains('?') { '&' } else { '?' }))
    }

    /// A worker's entries for a queue. One with the name as a variable spells it comes last, and wins.
    pub(crate) fn entries(&self, worker: &str, queue: &str) -> Vec<&QueueConfig> {
        let variable = Some(as_variable(queue)).filter(|name| name != queue);
        let entries =
            [queue].into_iter().chain(variable.as_deref()).filter_map(|name| self.queues.get(name));
        entries.filter(|entry| entry.worker.as_deref().is_none_or(|name| name == worker)).collect()
    }

    /// Checks that each entry which is meant for the worker is about one of its queues.
    pub(crate) fn check_queues(&self, worker: &str, queues: &[&str]) -> Result<(), String> {
        for key in self.queues.keys() {
            let mut spellings =
                self.queues.iter().filter(|(other, _)| as_variable(other) == as_variable(key));
            let is_meant = match spellings.find_map(|(_, entry)| entry.worker.as_deref()) {
                Some(name) => name == worker,
                None => worker != crate::outbox::RELAY,
            };
            if is_meant && !queues.iter().any(|queue| queue == key || as_variable(queue) == *key) {
                return Err(format!(
                    "the configuration has an {} (if it is another worker's, name that in its key `worker`)",
                    unknown("queue", key, queues)
                ));
            }
        }
        Ok(())
    }
}

/// How a name reads in a variable, once that has been put in lower case.
fn as_variable(name: &str) -> String {
    name.chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' })
        .collect()
}

// The URL may hold a password.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("namespace", &self.namespace)
            .field("host_id", &self.host_id)
            .field("timeout", &self.timeout)
            .field("concurrency", &self.concurrency)
            .field("retry", &self.retry)
            .field("lease", &self.lease)
            .field("grace", &self.grace)
            .field("queues", &self.queues)
            .finish_non_exhaustive()
    }
}
