//! The outbox and the inbox: writes in the user's own transaction.

use std::any::{Any, type_name};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use postrider_core::transport::{Outgoing, Published, Transactions, background};
use postrider_core::{Error, ErrorKind, Result};

use crate::columns;
use crate::dialect::{Access, Connection, Dialect};
use crate::publish::{Accepted, conclude, fail_alone};
use crate::query::Argument::{Bytes, Integer};
use crate::store::{Store, millis};
use crate::transport::SqlTransport;

const PRUNE_EVERY: Duration = Duration::from_secs(60);

#[async_trait]
impl<D: Dialect> Transactions for SqlTransport<D> {
    /// Workers find the messages by polling: a notification would put the user's commit in line
    /// behind every other that has one.
    async fn publish(
        &self,
        connection: &mut (dyn Any + Send),
        batch: &[Outgoing],
    ) -> Result<Vec<Result<Published>>> {
        let (store, connection) = (&self.0, ours::<D>(connection)?);
        if let Some(lock) = D::SYNTAX.write_lock {
            connection.execute(store.query(lock, &[])).await.map_err(explain)?;
        }
        let mut results = vec![Ok(()); batch.len()];
        let mut checked = Vec::new();
        for (message, result) in batch.iter().zip(&mut results) {
            for cell in &message.envelope.columns {
                if checked.contains(&&cell.column) {
                    continue;
                }
                let ensured = match columns::is_known(store, &cell.column) {
                    // Another connection would wait for this one's locks. It is not remembered,
                    // since it may yet be rolled back.
                    Ok(false) if D::SYNTAX.has_transactional_ddl => {
                        columns::ensure_on(store, connection, cell.column.clone()).await
                    }
                    _ => columns::ensure(store, &cell.column).await,
                };
                checked.extend(ensured.is_ok().then_some(&cell.column));
                fail_alone(result, ensured)?;
            }
        }
        let (routed, _) =
            Accepted::of(batch, &results).insert(store, connection).await.map_err(explain)?;
        Ok(conclude(batch, results, routed)
            .into_iter()
            .map(|result| result.map_err(explain))
            .collect())
    }

    async fn record(
        &self,
        connection: &mut (dyn Any + Send),
        key: &str,
        keep_for: Duration,
    ) -> Result<bool> {
        let (store, connection) = (&self.0, ours::<D>(connection)?);
        if store.pruning.lock().admits(PRUNE_EVERY) {
            background()?.spawn(prune(store.clone()));
        }
        let key = store.tables.namespace.qualify(key);
        let sql = "{insert_new} {$inbox} (record, expires_at) VALUES (?1, {now} + ?2) {if_new}";
        let arguments = [Bytes(key.as_bytes()), Integer(millis(keep_for).min(i64::MAX / 2))];
        Ok(connection.execute(store.query(sql, &arguments)).await.map_err(explain)? == 1)
    }
}

/// Adds the remedy to what a mix-up of two databases or buses looks like.
fn explain(error: Error) -> Error {
    let lacks = |words: &&str| error.to_string().contains(words);
    match error.kind() {
        ErrorKind::Unroutable => {
            error.context("if it is for another bus, publish through `outbox()`; on this one")
        }
        ErrorKind::Refused
            if ["no such table", "does not exist", "doesn't exist"].iter().any(lacks) =>
        {
            Error::invalid(format!("the transaction must be on the bus's own database: {error}"))
        }
        _ => error,
    }
}

fn ours<D: Dialect>(connection: &mut (dyn Any + Send)) -> Result<&mut D::Connection> {
    let (name, wanted) = (D::SYNTAX.name, type_name::<D::Connection>());
    let found =
        connection.downcast_mut::<D::Connection>().filter(|found| found.is_in_transaction());
    found.ok_or_else(|| {
        Error::invalid(format!(
            "this bus is on {name}, so it needs a transaction of sqlx 0.9 on a `{wanted}`"
        ))
    })
}

/// Deletes the records that have expired, a thousand or so in each transaction.
async fn prune<D: Dialect>(store: Arc<Store<D>>) {
    loop {
        let pruned = store.run(Access::Write, |store, connection| {
            Box::pin(async move {
                let oldest = "SELECT expires_at FROM {$inbox} WHERE expires_at <= {now} ORDER BY expires_at LIMIT 1000";
                let Some(last) = connection.numbers(store.query(oldest, &[])).await?.pop() else { return Ok(0) };
                connection.execute(store.query("DELETE FROM {$inbox} WHERE expires_at <= ?1", &[Integer(last)])).await
            })
        });
        match pruned.await {
            Ok(0) => return,
            Ok(_) => {}
            Err(error) => return tracing::warn!(%error, "cannot prune the inbox"),
        }
    }
}
