use std::collections::VecDeque;
use std::fmt::Debug;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::soon;

/// Carries what handlers saw to the test that waits for it. Clones share it.
pub struct Probe<T>(Arc<(Mutex<VecDeque<T>>, Notify)>);

impl<T: Debug> Probe<T> {
    /// Two ends of a new probe: one for a handler, and one for the test.
    pub fn pair() -> (Self, Self) {
        let probe = Self(Arc::default());
        (probe.clone(), probe)
    }

    /// Notes an event.
    pub fn record(&self, event: T) {
        self.0.0.lock().push_back(event);
        self.0.1.notify_one();
    }

    /// Waits for the next event.
    pub async fn next(&self) -> T {
        soon(std::any::type_name::<Self>(), async {
            loop {
                if let Some(event) = self.0.0.lock().pop_front() {
                    return event;
                }
                self.0.1.notified().await;
            }
        })
        .await
    }

    /// Waits for the next `count` events.
    pub async fn take(&self, count: usize) -> Vec<T> {
        let mut events = Vec::new();
        while events.len() < count {
            events.push(self.next().await);
        }
        events
    }

    /// Waits for the next `count` events, whose order does not matter.
    pub async fn sorted(&self, count: usize) -> Vec<T>
    where
        T: Ord,
    {
        let mut events = self.take(count).await;
        events.sort();
        events
    }

    /// The events that are there now.
    pub fn rest(&self) -> Vec<T> {
        self.0.0.lock().drain(..).collect()
    }

    /// Checks that nothing more has happened.
    #[track_caller]
    pub fn assert_quiet(&self) {
        let rest = self.rest();
        assert!(rest.is_empty(), "unexpected: {rest:?}");
    }
}

impl<T> Clone for Probe<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
