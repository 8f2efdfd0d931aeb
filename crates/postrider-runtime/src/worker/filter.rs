//! Keeps a subscription's filter up to date.

use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;
use postrider_core::transport::{Condition, Subscription};
use postrider_core::{Error, ErrorKind, Result};

use crate::handler::FilterSource;

#[derive(Default)]
pub(super) struct AppliedFilter {
    /// What the subscription was last given, or failed to take.
    last: Mutex<Option<(Condition, Result<()>)>>,
}

impl AppliedFilter {
    /// Asks for the filter, and passes it on if it has changed. Returns whether it can match anything.
    pub async fn refresh(
        &self,
        source: &FilterSource,
        subscription: &dyn Subscription,
    ) -> Result<bool> {
        let asked = catch_unwind(AssertUnwindSafe(|| source.ask()));
        let condition = asked.unwrap_or_else(|_| Condition::Invalid("its closure panicked".into()));
        let is_open = condition != Condition::Always(false);
        if matches!(&*self.last.lock(), Some((last, Ok(()))) if *last == condition) {
            return Ok(is_open);
        }
        let applied = match condition.fault() {
            Some(cause) => Err(Error::invalid(cause)),
            None => subscription.set_filter(&condition).await,
        };
        let applied = applied.map_err(|error| match error.kind() {
            ErrorKind::Unavailable | ErrorKind::LeaseLost => error,
            _ => error.context("the filter cannot be used"),
        });
        *self.last.lock() = Some((condition, applied.clone()));
        applied.map(|()| is_open)
    }

    pub fn has_failed(&self) -> bool {
        matches!(&*self.last.lock(), Some((_, Err(_))))
    }
}
