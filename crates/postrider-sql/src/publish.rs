use std::collections::HashMap;
use std::sync::Arc;

use postrider_core::transport::{Binding, Outgoing, Published, Router};
use postrider_core::{Destination, ErrorKind, Fingerprint, Result, Route};

use crate::dialect::{Access, Connection, Dialect, Row};
use crate::rows::{MAX_BYTES, Placed, Stored};
use crate::store::Store;
use crate::{columns, unique};

/// The messages of a batch whose columns are in place.
pub struct Accepted(Vec<(Route, Stored)>);

/// Stores the batch in one transaction.
pub async fn publish<D: Dialect>(
    store: &Arc<Store<D>>,
    batch: &[Outgoing],
) -> Result<Vec<Result<Published>>> {
    let mut results = vec![Ok(()); batch.len()];
    for (message, result) in batch.iter().zip(&mut results) {
        for cell in &message.envelope.columns {
            fail_alone(result, columns::ensure(store, &cell.column).await)?;
        }
    }
    let accepted = Accepted::of(batch, &results);
    let is_plain = accepted.is_direct()
        && accepted.0.iter().all(|(_, row)| row.is_plain())
        && accepted.0.len() <= D::SYNTAX.rows_without_transaction
        && accepted.0.iter().map(|(_, row)| row.size()).sum::<usize>() < MAX_BYTES;
    let access = if is_plain { Access::Insert } else { Access::Write };
    let inserting = store.run(access, |store, connection| {
        Box::pin(async move { accepted.insert(store, connection).await })
    });
    let (routed, queues) = inserting.await?;
    queues.iter().for_each(|queue| store.bells.ring(queue));
    store.database.announce();
    Ok(conclude(batch, results, routed))
}

/// Puts an error in `result`, unless it is one that the whole batch shares.
pub fn fail_alone(result: &mut Result<()>, step: Result<()>) -> Result<()> {
    match step {
        // Whatever became of the column, no message was sent.
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            return Err(error.with_known_outcome());
        }
        Err(error) => *result = Err(error),
        Ok(()) => {}
    }
    Ok(())
}

/// Puts together how each message's columns fared, and what became of those that were accepted.
pub fn conclude(
    batch: &[Outgoing],
    checked: Vec<Result<()>>,
    routed: Vec<Option<Published>>,
) -> Vec<Result<Published>> {
    let mut routed = routed.into_iter();
    let results = batch.iter().zip(checked).map(|(message, checked)| {
        checked.and_then(|()| routed.next().flatten().map_or_else(|| message.unrouted(), Ok))
    });
    results.collect()
}

impl Accepted {
    pub fn of(batch: &[Outgoing], results: &[Result<()>]) -> Self {
        let accepted = batch.iter().zip(results).filter(|(_, result)| result.is_ok());
        Self(
            accepted
                .map(|(message, _)| {
                    let mut row = Stored::new(&message.envelope, Some(message.delay));
                    row.unique = message.unique;
                    (message.way().clone(), row)
                })
                .collect(),
        )
    }

    fn is_direct(&self) -> bool {
        self.0.iter().all(|(route, _)| matches!(route.destination, Destination::Queue(_)))
    }

    /// Returns what became of each message if it reached a queue, and the queues that were reached.
    pub async fn insert<D: Dialect>(
        &self,
        store: &Store<D>,
        connection: &mut D::Connection,
    ) -> Result<(Vec<Option<Published>>, Vec<String>)> {
        let router =
            if self.is_direct() { Arc::default() } else { router(store, connection).await? };
        let targets: Vec<_> = self.0.iter().map(|(route, _)| router.queues(route)).collect();
        let mut qualified = HashMap::new();
        for queue in targets.iter().flatten() {
            qualified.entry(*queue).or_insert_with(|| {
                let stored = store.tables.namespace.qualify(queue);
                (Fingerprint::of(stored.as_bytes()), stored)
            });
        }
        let mut rows = Vec::with_capacity(self.0.len());
        for ((_, message), queues) in self.0.iter().zip(&targets) {
            rows.extend(queues.iter().map(|queue| {
                let (mask, queue) = &qualified[queue];
                Placed { queue, message, key: message.unique.map(|unique| unique.masked(*mask)) }
            }));
        }
        let mut inserted = unique::insert(store, connection, &rows).await?.into_iter();
        let routed = targets.iter().map(|queues| {
            let is_stored = inserted.by_ref().take(queues.len()).max()?;
            Some(if is_stored { Published::Stored } else { Published::Duplicate })
        });
        Ok((routed.collect(), qualified.into_values().map(|(_, queue)| queue).collect()))
    }
}

/// The bindings as this transaction sees them. They are read again only when they have changed.
async fn router<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
) -> Result<Arc<Router>> {
    // No id is used twice, so adding or deleting a row changes one of these, also if done by hand.
    let summary = connection
        .fetch(store.query("SELECT count(*), coalesce(max(id), 0) FROM {$bindings}", &[]))
        .await?;
    let version = summary
        .first()
        .map_or(Ok([0; 2]), |row| Result::<_>::Ok([row.integer(0)?, row.integer(1)?]))?;
    if let Some((_, router)) = store.router.lock().clone().filter(|(known, _)| *known == version) {
        return Ok(router);
    }
    let mut router = Router::default();
    for (queue, Binding { exchange, pattern }) in bindings(store, connection).await? {
        router.bind(&exchange, &pattern, &queue);
    }
    Ok(store.router.lock().insert((version, Arc::new(router))).1.clone())
}

/// The namespace's bindings, each with its queue.
pub async fn bindings<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
) -> Result<Vec<(String, Binding)>> {
    let (mut bindings, namespace) = (Vec::new(), &store.tables.namespace);
    for row in connection
        .fetch(store.query("SELECT exchange, pattern, queue FROM {$bindings}", &[]))
        .await?
    {
        if let Some((exchange, queue)) =
            namespace.strip(row.text(0)?).zip(namespace.strip(row.text(2)?))
        {
            bindings.push((
                queue.into(),
                Binding { exchange: exchange.into(), pattern: row.text(1)?.into() },
            ));
        }
    }
    Ok(bindings)
}
