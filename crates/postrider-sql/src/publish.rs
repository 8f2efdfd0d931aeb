use std::collections::HashMap;
use std::sync::Arc;

use postrider_core::transport::{Outgoing, Router, in_background};
use postrider_core::{Destination, Result, Route};

use crate::dialect::{Argument, Connection, Dialect, Row};
use crate::store::{Store, Stored, now_for};

/// Stores the batch in one transaction.
pub async fn publish<D: Dialect>(
    store: &Arc<Store<D>>,
    batch: &[Outgoing],
) -> Result<Vec<Result<()>>> {
    let encode = |message: &Outgoing| {
        (message.way().clone(), Stored::new(&message.envelope, Some(message.delay)))
    };
    let (store, messages) = (store.clone(), batch.iter().map(encode).collect::<Vec<_>>());
    let routed = in_background(async move {
        let mut transaction = store.begin().await?;
        let result = insert(&store, &mut transaction, &messages).await;
        let (routed, queues) = transaction.finish(result).await?;
        queues.iter().for_each(|queue| store.bells.ring(queue));
        Ok(routed)
    });
    let result =
        |(message, routed): (&Outgoing, bool)| if routed { Ok(()) } else { message.unrouted() };
    Ok(batch.iter().zip(routed.await?).map(result).collect())
}

/// Returns whether each message reached a queue, and the queues that were reached.
async fn insert<D: Dialect>(
    store: &Store<D>,
    transaction: &mut D::Connection,
    messages: &[(Route, Stored)],
) -> Result<(Vec<bool>, Vec<String>)> {
    let is_direct =
        messages.iter().all(|(route, _)| matches!(route.destination, Destination::Queue(_)));
    let router = if is_direct { Arc::default() } else { router(store, transaction).await? };
    let targets: Vec<_> = messages.iter().map(|(route, _)| router.queues(route)).collect();
    let mut qualified = HashMap::new();
    for queue in targets.iter().flatten() {
        qualified.entry(*queue).or_insert_with(|| store.namespace.qualify(queue));
    }

    let stored: Vec<_> = messages.iter().map(|(_, stored)| stored).collect();
    let now = now_for::<D>(transaction, stored.iter().copied()).await?;
    let mut rows = Vec::with_capacity(messages.len());
    for (message, queues) in stored.iter().zip(&targets) {
        rows.extend(queues.iter().map(|queue| message.row(Argument::Text(&qualified[queue]), now)));
    }
    transaction.execute_rows(&D::SQL.insert, &rows, &[]).await?;
    Ok((
        targets.iter().map(|queues| !queues.is_empty()).collect(),
        qualified.into_values().collect(),
    ))
}

/// The bindings as this transaction sees them. They are read again only when they have changed.
async fn router<D: Dialect>(
    store: &Store<D>,
    transaction: &mut D::Connection,
) -> Result<Arc<Router>> {
    let version = transaction.number(D::SQL.bindings_version, &[]).await?;
    if let Some((_, router)) = store.router.lock().clone().filter(|(known, _)| *known == version) {
        return Ok(router);
    }
    let mut router = Router::default();
    for row in transaction.fetch(D::SQL.bindings, &[]).await? {
        let ours = store.namespace.strip(row.text(0)?).zip(store.namespace.strip(row.text(2)?));
        if let Some((exchange, queue)) = ours {
            router.bind(exchange, row.text(1)?, queue);
        }
    }
    Ok(store.router.lock().insert((version, Arc::new(router))).1.clone())
}
