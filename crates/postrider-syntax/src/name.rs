//! Names of queues, exchanges, workers, messages and headers.

use crate::quoted;

/// The longest name, in bytes.
pub const MAX_BYTES: usize = 150;

/// Parts a namespace from a name on the server, so no name may hold it.
pub const NAMESPACE_SEPARATOR: char = '|';

/// Checks the name of a message, worker or handler. `what` says which, for the error.
pub fn check_label(what: &str, name: &str) -> Result<(), String> {
    refuse(what, name, label_fault(name))
}

// What queues and exchanges have in common.
fn check_destination(what: &str, name: &str) -> Result<(), String> {
    refuse(what, name, label_fault(name).or_else(|| destination_fault(name)))
}

/// Checks the name of a header that is about to be published.
pub fn check_header(name: &str) -> Result<(), String> {
    let reserved = || is_reserved_header(name).then(|| "it is reserved".to_owned());
    refuse("header", name, label_fault(name).or_else(reserved))
}

/// Checks the name of a column. These rules make it mean the same on every database.
pub fn check_column(name: &str) -> Result<(), String> {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    let is_valid =
        is_plain && name.len() <= 30 && name.starts_with(|c: char| c.is_ascii_lowercase());
    let rule = "write a lower-case letter, then up to 29 more of those, digits and `_`";
    refuse("column", name, (!is_valid).then(|| rule.into()))
}

/// Whether Postrider or RabbitMQ gives this header a meaning of its own.
pub fn is_reserved_header(name: &str) -> bool {
    const EXACT: [&str; 5] = ["CC", "BCC", "x-death", "x-delivery-count", "x-acquired-count"];
    const PREFIXES: [&str; 3] = ["postrider-", "x-first-death-", "x-last-death-"];
    EXACT.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

fn refuse(what: &str, name: &str, fault: Option<String>) -> Result<(), String> {
    match fault {
        Some(fault) => Err(format!("invalid {what} name {}: {fault}", quoted(name))),
        None => Ok(()),
    }
}

fn label_fault(name: &str) -> Option<String> {
    if name.is_empty() {
        Some("it is empty".into())
    } else if name.len() > MAX_BYTES {
        Some(format!("it is {} bytes long, and the limit is {MAX_BYTES}", name.len()))
    } else if name.bytes().all(|byte| byte.is_ascii_graphic()) {
        None
    } else if name.chars().any(char::is_control) {
        Some("it holds a control character".into())
    } else if name.trim().len() != name.len() {
        Some("it starts or ends with white space".into())
    } else {
        None
    }
}

fn destination_fault(name: &str) -> Option<String> {
    if name.starts_with("postrider.") {
        Some("names that start with `postrider.` are reserved".into())
    } else if name.contains(NAMESPACE_SEPARATOR) {
        Some(format!("`{NAMESPACE_SEPARATOR}` is reserved for namespaces"))
    } else if name.contains(['*', '#']) && name.split('.').any(|word| word == "*" || word == "#") {
        Some("wildcards belong in patterns, not in names".into())
    } else {
        None
    }
}

/// Checks the name of a queue. Unlike exchanges, no `amq.` queue is there for everyone to use.
pub fn check_queue(name: &str) -> Result<(), String> {
    check_destination("queue", name)?;
    let reserved = name.starts_with("amq.");
    refuse("queue", name, reserved.then(|| "names that start with `amq.` are reserved".into()))
}

/// Checks the name of an exchange.
pub fn check_exchange(name: &str) -> Result<(), String> {
    check_destination("exchange", name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_names_pass() {
        for name in ["orders", "Shop.Order, Shop_billing", "Page<u32>", "注文", &"n".repeat(150)]
        {
            assert_eq!(check_queue(name), Ok(()));
        }
        assert_eq!(check_exchange("amq.topic"), Ok(()));
        assert_eq!(check_header("x-request-id"), Ok(()));
    }

    #[test]
    fn a_refusal_names_its_cause() {
        for (name, cause) in [
            ("", "empty"),
            (&"n".repeat(151), "151 bytes"),
            ("a\nb", "control character"),
            ("a ", "white space"),
            ("amq.mine", "reserved"),
            ("postrider.mine", "reserved"),
            ("a|b", "namespaces"),
            ("orders.*", "wildcards"),
        ] {
            let refusal = check_queue(name).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
