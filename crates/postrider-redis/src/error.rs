use postrider_core::{Error, ErrorKind};
use redis::RedisError;

pub fn convert(error: &RedisError) -> Error {
    let detail = error.detail().map_or_else(|| error.to_string(), String::from);
    // Redis appends where in the script it was, which tells a user nothing.
    let detail = detail.split(" script: ").next().unwrap_or_default();
    let (kind, cause) = match error.code() {
        _ if error.kind() == redis::ErrorKind::AuthenticationFailed => {
            (ErrorKind::Denied, WRONG_LOGIN.into())
        }
        Some("WRONGPASS") => (ErrorKind::Denied, WRONG_LOGIN.into()),
        Some("NOAUTH") => {
            (ErrorKind::Denied, "Redis needs a password: write `redis://:password@host`".into())
        }
        Some("NOPERM" | "DENIED") => (ErrorKind::Denied, format!("Redis: {detail}")),
        Some("LEASELOST") => return Error::lease_lost(),
        Some("OOM") => {
            (ErrorKind::Unavailable, "Redis is full: it has reached its `maxmemory`".into())
        }
        Some(
            "LOADING" | "BUSY" | "READONLY" | "MASTERDOWN" | "MISCONF" | "NOREPLICAS"
            | "CLUSTERDOWN" | "TRYAGAIN" | "ASK" | "MOVED" | "NOSCRIPT",
        ) => (ErrorKind::Unavailable, format!("Redis is not ready: {error}")),
        Some(_) if detail.contains("max number of clients") => {
            (ErrorKind::Unavailable, format!("Redis: {detail}"))
        }
        Some(_) => (ErrorKind::Refused, format!("Redis: {detail}")),
        None => (ErrorKind::Unavailable, format!("the connection to Redis failed: {error}")),
    };
    Error::new(kind, cause)
}

const WRONG_LOGIN: &str =
    "Redis refused the user name or the password (in a URL, write `%` in a password as `%25`)";

/// Whether the error says that the server is no longer the one to talk to, or cannot be talked to.
pub fn calls_for_reconnect(error: &RedisError) -> bool {
    matches!(error.code(), None | Some("READONLY" | "MASTERDOWN" | "CLUSTERDOWN" | "NOAUTH"))
}
