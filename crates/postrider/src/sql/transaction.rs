use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use postrider_runtime::__private::{Call, Need, Verdict};
use sqlx::{Database, Executor, Pool};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::{Argument, ErrorKind, Inbox, State};

/// A handler's argument: a transaction in which its message has its effect once.
///
/// The worker needs a sqlx `Pool<DB>` and an [`Inbox`] on the same database as its state. The
/// transaction commits, with the record of the message's id, if the handler succeeds, and rolls back
/// if it does anything else. The handler is not run on a message whose record is there.
///
/// It derefs to the connection, as sqlx's own transaction does.
pub struct Transaction<DB: Database>(OwnedMutexGuard<sqlx::Transaction<'static, DB>>);

#[diagnostic::do_not_recommend]
impl<DB: Database> Argument for Transaction<DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    fn needs() -> Vec<Need> {
        [State::<Pool<DB>>::needs(), State::<Inbox>::needs(), vec![Need::Transaction]].concat()
    }

    async fn get(call: &mut Call) -> Result<Self, Verdict> {
        let State(pool) = State::<Pool<DB>>::get(call).await?;
        let State(inbox) = State::<Inbox>::get(call).await?;
        let mut transaction = pool.begin().await.map_err(|error| call.defer(&error))?;
        let handler = call.handler.as_deref().unwrap_or_default();
        let is_new = inbox.admit_for(handler, &call.delivery, &mut *transaction).await;
        let is_new = is_new.map_err(|error| match error.kind() {
            ErrorKind::Unavailable | ErrorKind::Invalid => call.defer(&error),
            _ => call.fail(error),
        });
        if !is_new? {
            return Err(Verdict::Done);
        }
        let marked = sqlx::raw_sql("SAVEPOINT postrider_handler").execute(&mut *transaction).await;
        marked.map_err(|error| call.defer(&error))?;
        let shared = Arc::new(Mutex::new(transaction));
        let lent = Self(shared.clone().lock_owned().await);
        call.commit = Some(Box::pin(async move {
            let kept = "the handler has returned, but its transaction is still in use";
            let mut transaction = Arc::into_inner(shared).ok_or(kept)?.into_inner();
            // A statement that failed may have undone the transaction, and a commit would not say so.
            let check = sqlx::raw_sql("RELEASE SAVEPOINT postrider_handler")
                .execute(&mut *transaction)
                .await;
            check.map_err(|error| {
                format!("the handler succeeded, but its transaction has failed: {error}")
            })?;
            Ok(transaction.commit().await?)
        }));
        Ok(lent)
    }
}

impl<DB: Database> Deref for Transaction<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.0
    }
}

impl<DB: Database> DerefMut for Transaction<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.0
    }
}

impl<DB: Database> fmt::Debug for Transaction<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
