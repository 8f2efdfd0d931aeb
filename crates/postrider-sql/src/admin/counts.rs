//! Finds the queues, and counts their rows.

use std::collections::BTreeSet;

use postrider_core::transport::QueueCounts;
use postrider_core::{Envelope, Result};

use super::estimate::{Sampling, estimate};
use super::{DEAD, DELAYED, DUE, READY, RUNNING};
use crate::dialect::{Connection, Dialect, Row};
use crate::query::Argument::{Integer, Text};
use crate::store::Store;

pub async fn all<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
) -> Result<Vec<(String, QueueCounts)>> {
    let namespace = &store.tables.namespace;
    let mut names = paused(store, connection).await?;
    let (prefix, mut last) = (namespace.qualify(""), namespace.qualify(""));
    // Hopping from name to name reads one entry of the index for each queue.
    let next =
        "SELECT _queue FROM {$messages} {by_place} WHERE _queue > ?1 ORDER BY _queue LIMIT 1";
    while let Some(row) = connection.fetch(store.query(next, &[Text(&last)])).await?.pop() {
        let name = row.text(0)?;
        if !name.starts_with(&prefix) || name <= &*last {
            break;
        }
        names.extend(namespace.strip(name).map(String::from));
        last = name.into();
    }
    let mut queues = Vec::with_capacity(names.len());
    for name in names {
        let counts = one(
            store,
            connection,
            &namespace.qualify(&name),
            D::SYNTAX.sampling != Sampling::Needless,
        )
        .await?;
        queues.push((name, counts));
    }
    Ok(queues)
}

pub async fn one<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
    queue: &str,
    may_estimate: bool,
) -> Result<QueueCounts> {
    const STATES: [&str; 5] = [READY, DUE, DELAYED, RUNNING, DEAD];
    let most = QueueCounts::ESTIMATED_FROM.cast_signed();
    let mut query = store.query("SELECT ", &[]);
    query.each(", ", STATES, |query, state| {
        let (select, end) = match may_estimate {
            true => ("(SELECT count(*) FROM (SELECT 1", " LIMIT ?1) capped)"),
            false => ("(SELECT count(*)", ")"),
        };
        query
            .text(select)
            .add(" FROM {$messages} {by_place} WHERE _queue = ?1 AND ", &[Text(queue)]);
        query.add(state, &[]).add(end, &[Integer(most)]);
    });
    let (row, mut found, mut is_estimate) = (connection.fetch(query).await?.pop(), [0; 5], false);
    for (column, state) in STATES.into_iter().enumerate() {
        let mut count = row.as_ref().map_or(Ok(0), |row| row.integer(column))?;
        if may_estimate && count == most {
            let Some(about) = estimate(store, connection, queue, state).await? else {
                return Box::pin(one(store, connection, queue, false)).await;
            };
            (count, is_estimate) = (about.max(most), true);
        }
        found[column] = count.unsigned_abs();
    }
    let [ready, due, delayed, running, dead] = found;

    // Each priority has a head of its own, and so have those that are due.
    let (mut heads, mut after) = (Vec::new(), 0);
    let head = |state, after| {
        let mut query = store.query(
            "SELECT _position, substr(_envelope, 1, 16) FROM {$messages} {by_place} WHERE ",
            &[],
        );
        query.add(state, &[]).add(
            " AND _queue = ?1 AND _position > ?2 ORDER BY _position, _id LIMIT 1",
            &[Text(queue), Integer(after)],
        );
        query
    };
    if due > 0 {
        heads = connection.fetch(head(DUE, 0)).await?;
    }
    while ready > 0
        && let Some(row) = connection.fetch(head(READY, after)).await?.pop()
    {
        after = row.integer(0)?;
        heads.push(row);
    }
    let oldest = heads.iter().filter_map(|row| Envelope::enqueued_at_of(row.bytes(1).ok()?)).min();
    let mut counts = QueueCounts::of_all([ready + due, delayed, running, dead], oldest);
    counts.is_estimate = is_estimate;
    Ok(counts)
}

/// The namespace's paused queues.
pub async fn paused<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for row in connection.fetch(store.query("SELECT queue FROM {$paused}", &[])).await? {
        names.extend(store.tables.namespace.strip(row.text(0)?).map(String::from));
    }
    Ok(names)
}
