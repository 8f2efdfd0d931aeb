//! Durations and rates, as people write them.

use std::time::Duration;

use crate::quoted;

/// Reads a duration such as `500ms`, `30s` or `2m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    // To the library, a capital `M` is a month.
    humantime::parse_duration(&text.to_ascii_lowercase()).map_err(|_| {
        format!(
            "invalid duration {}: write a number and a unit, such as \"500ms\", \"30s\" or \"2m\"",
            quoted(text)
        )
    })
}

/// Reads a number of messages for each period, such as `100/s` or `5/10m`.
pub fn rate(text: &str) -> Result<(u32, Duration), String> {
    let read = text.split_once('/').and_then(|(messages, period)| {
        let period = duration(period).or_else(|_| duration(&format!("1{period}"))).ok()?;
        Some((messages.trim().parse().ok()?, period))
    });
    read.filter(|(messages, period)| *messages > 0 && !period.is_zero()).ok_or_else(|| {
        format!(
            "invalid rate {}: write messages and a period, such as \"100/s\" or \"5/10m\"",
            quoted(text)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_has_messages_and_a_period() {
        assert_eq!(rate("100/s"), Ok((100, Duration::from_secs(1))));
        assert_eq!(rate("5 / 10M"), Ok((5, Duration::from_secs(600))));
        for bad in ["100", "0/s", "1/0s", "-1/s", "1/", "1/5"] {
            assert!(rate(bad).is_err(), "{bad}");
        }
    }
}
