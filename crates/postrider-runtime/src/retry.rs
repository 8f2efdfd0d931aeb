use std::any::{Any, TypeId};
use std::error::Error;
use std::time::Duration;

use postrider_core::limits;

use crate::RetryConfig;

/// How often a failed message is tried, and how long it waits between attempts.
///
/// The default is 20 attempts, with waits that double from 1 second up to 1 hour.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Retry {
    attempts: u32,
    first: Duration,
    longest: Duration,
    by_error: Vec<ErrorRule>,
}

#[derive(Clone, Debug)]
struct ErrorRule {
    error: TypeId,
    applies: fn(&dyn Any) -> bool,
    policy: Retry,
}

impl Retry {
    /// 20 attempts, with the same wait before each retry.
    pub fn fixed(wait: Duration) -> Self {
        Self::exponential(wait, wait)
    }

    /// 20 attempts, with waits that double from `first` up to `longest`. Jitter makes each up to
    /// a quarter longer, within those bounds.
    pub fn exponential(first: Duration, longest: Duration) -> Self {
        Self { attempts: 20, first, longest, by_error: Vec::new() }
    }

    /// One attempt, and no retry.
    pub fn never() -> Self {
        Self::fixed(Duration::ZERO).attempts(1)
    }

    /// Sets the number of attempts, which includes the first.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts;
        self
    }

    /// Uses `policy` when a handler fails with an `E`. The first rule that applies wins.
    ///
    /// It finds an `E` that is the error itself, or that is in a `Box<dyn Error>` or among that
    /// error's sources. With the feature `anyhow`, it looks into an `anyhow::Error` too.
    pub fn on<E: Error + 'static>(mut self, policy: Retry) -> Self {
        self.by_error.push(ErrorRule { error: TypeId::of::<E>(), applies: holds::<E>, policy });
        self
    }

    /// This policy, with what the configuration says in place of its own values.
    pub(crate) fn configured(mut self, config: &RetryConfig) -> Self {
        self.attempts = config.attempts.unwrap_or(self.attempts);
        let (first, longest) = (config.first_wait, config.longest_wait);
        self.first = first.unwrap_or(self.first.min(longest.unwrap_or(Duration::MAX)));
        self.longest = longest.unwrap_or(self.longest.max(self.first));
        self
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if self.attempts == 0 {
            return Err("a retry policy needs at least 1 attempt, as they include the first".into());
        }
        if self.first > self.longest {
            return Err("a retry policy's first wait is longer than its longest".into());
        }
        if self.longest > limits::DELAY {
            return Err("a retry policy's wait is longer than the limit of one year".into());
        }
        self.by_error.iter().try_for_each(|rule| rule.policy.check())
    }

    pub(crate) fn is_last(&self, attempt: u32) -> bool {
        attempt >= self.attempts
    }

    /// The wait after `attempt` has failed with `error`, or `None` if it was the last.
    pub(crate) fn wait_after(&self, attempt: u32, error: &dyn Any) -> Option<Duration> {
        if let Some(rule) = self.by_error.iter().find(|rule| (rule.applies)(error)) {
            return rule.policy.wait_after(attempt, error);
        }
        (!self.is_last(attempt)).then(|| {
            let doubled = self.first.as_secs_f64() * 2f64.powi(attempt.clamp(1, 64) as i32 - 1);
            // Stopping short of the longest wait leaves room for jitter there too.
            let seconds =
                doubled.min(self.longest.as_secs_f64() * 0.8) * (1.0 + fastrand::f64() / 4.0);
            Duration::try_from_secs_f64(seconds)
                .unwrap_or_default()
                .max(self.first)
                .min(self.longest)
        })
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self::exponential(Duration::from_secs(1), Duration::from_secs(3600))
    }
}

impl PartialEq for ErrorRule {
    fn eq(&self, other: &Self) -> bool {
        self.error == other.error && self.policy == other.policy
    }
}

fn holds<E: Error + 'static>(error: &dyn Any) -> bool {
    let mut sources = std::iter::successors(unboxed(error), |error| (*error).source());
    error.is::<E>() || error.is::<Box<E>>() || sources.any(|error| error.is::<E>())
}

fn unboxed(error: &dyn Any) -> Option<&(dyn Error + 'static)> {
    #[cfg(feature = "anyhow")]
    if let Some(error) = error.downcast_ref::<anyhow::Error>() {
        return Some(error.as_ref());
    }
    if let Some(error) = error.downcast_ref::<Box<dyn Error + Send + Sync>>() {
        return Some(&**error);
    }
    if let Some(error) = error.downcast_ref::<Box<dyn Error + Send>>() {
        return Some(&**error);
    }
    error.downcast_ref::<Box<dyn Error>>().map(|error| &**error)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_default_doubles_up_to_an_hour_and_stops_at_twenty() {
        fastrand::seed(1);
        let policy = Retry::default();
        for attempt in 1..=12 {
            let floor = SECOND * (1 << (attempt - 1));
            let wait = policy.wait_after(attempt, &()).unwrap();
            assert!(floor <= wait && wait <= floor.mul_f64(1.25), "attempt {attempt}: {wait:?}");
        }
        let late: Vec<_> =
            (13..20).map(|attempt| policy.wait_after(attempt, &()).unwrap()).collect();
        assert!(late.iter().all(|wait| (SECOND * 2880..=SECOND * 3600).contains(wait)));
        assert!(late.windows(2).all(|pair| pair[0] != pair[1]), "no jitter: {late:?}");
        assert_eq!(policy.wait_after(20, &()), None);
    }

    #[test]
    fn a_fixed_wait_is_exact_however_many_attempts_there_are() {
        let policy = Retry::fixed(SECOND).attempts(u32::MAX);
        assert_eq!(policy.wait_after(1, &()), Some(SECOND));
        assert_eq!(policy.wait_after(u32::MAX - 1, &()), Some(SECOND));
    }

    #[test]
    fn a_rule_finds_its_error_in_each_wrapping() {
        let policy = Retry::fixed(SECOND).on::<std::fmt::Error>(Retry::never());
        let error = std::fmt::Error;
        let wrapped: Vec<Box<dyn Any>> = vec![
            Box::new(error),
            Box::new(Box::new(error) as Box<dyn Error>),
            Box::new(Box::new(error) as Box<dyn Error + Send>),
            Box::new(Box::new(error) as Box<dyn Error + Send + Sync>),
            #[cfg(feature = "anyhow")]
            Box::new(anyhow::Error::new(error).context("while billing")),
        ];
        for error in wrapped {
            assert_eq!(policy.wait_after(1, &*error), None);
        }
        assert_eq!(policy.wait_after(1, &std::io::Error::other("else")), Some(SECOND));
    }
}
