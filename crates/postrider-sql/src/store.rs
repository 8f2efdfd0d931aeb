//! What the parts of a SQL transport share, and how they get to run a transaction.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use postrider_core::transport::{CALL_TIMEOUT, Outage, Router, Throttle, in_background};
use postrider_core::{ColumnKind, Error, ErrorKind, Result, Text, UnixMillis};

use crate::dialect::{Access, Dialect};
use crate::query::{Argument, Query, Tables};
use crate::watch::Bells;

/// A server that takes longer over one transaction is taken for dead.
const PATIENCE: Duration = CALL_TIMEOUT.saturating_sub(Duration::from_secs(5));

pub struct Store<D> {
    pub database: D,
    pub tables: Tables,
    pub bells: Bells,
    pub outage: Outage,
    /// The bindings, and what tells when they have changed.
    pub router: Mutex<Option<([i64; 2], Arc<Router>)>>,
    /// The columns that are known to exist, each with whether it has an index.
    pub columns: Mutex<HashMap<Text, (ColumnKind, bool)>>,
    /// How many unique keys in a row no row has had.
    pub new_keys: AtomicUsize,
    pub pruning: Mutex<Throttle>,
    /// Whether a task sweeps the replies, and whether it has to go round again.
    pub is_sweeping: Mutex<(bool, bool)>,
}

impl<D: Dialect> Store<D> {
    pub fn query<'a>(&'a self, template: &str, arguments: &[Argument<'a>]) -> Query<'a> {
        self.tables.query(template, arguments)
    }

    /// Runs `work` in a transaction, in the background. There no caller can cancel a statement,
    /// which sqlx does not survive, and no blocked handler can leave a transaction open.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        access: Access,
        work: impl for<'a> FnOnce(&'a Self, &'a mut D::Connection) -> BoxFuture<'a, Result<T>>
        + Send
        + 'static,
    ) -> Result<T> {
        let store = self.clone();
        let whole = async move {
            let started = Instant::now();
            let begun = store.database.begin(access).await;
            if access != Access::Read {
                store.outage.note(started, begun.is_ok());
            }
            let mut held = begun?;
            let result =
                work(&store, &mut held).await.map_err(|error| match (access, error.kind()) {
                    // It may have committed by itself.
                    (Access::Insert, ErrorKind::Unavailable) if D::SYNTAX.can_give_up => {
                        error.with_unknown_outcome()
                    }
                    _ => error,
                });
            let finished = store.database.finish(held, result.as_ref().err()).await;
            // What holds up a write halfway, such as this process being stopped, may hold up all.
            if !matches!(access, Access::Read | Access::Schema) {
                let is_away = result.as_ref().is_err_and(|e| e.kind() == ErrorKind::Unavailable);
                store.outage.note(started, !is_away && finished.is_ok());
            }
            result.and_then(|value| finished.map(|()| value).map_err(Error::with_unknown_outcome))
        };
        let limit = if D::SYNTAX.can_give_up && access != Access::Schema {
            PATIENCE
        } else {
            Duration::MAX
        };
        let silent =
            |_| Err(Error::unavailable("the database does not answer").with_unknown_outcome());
        in_background(
            async move { tokio::time::timeout(limit, whole).await.unwrap_or_else(silent) },
        )
        .await
    }
}

pub fn millis(duration: Duration) -> i64 {
    i64::try_from(UnixMillis::count(duration)).unwrap_or(i64::MAX)
}
