//! Finds the queues, and counts their rows.

use std::collections::BTreeSet;

use postrider_core::transport::QueueCounts;
use postrider_core::{Envelope, Result};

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
        let counts = one(store, connection, &namespace.qualify(&name)).await?;
        queues.push((name, counts));
    }
    Ok(queues)
}

pub async fn one<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
    queue: &str,
) -> Result<QueueCounts> {
    let mut query = store.query("SELECT ", &[]);
    query.each(", ", [READY, DUE, DELAYED, RUNNING, DEAD], |query, state| {
        query.add("(SELECT count(*) FROM {$messages} WHERE _queue = ?1 AND ", &[Text(queue)]);
        query.add(state, &[]).text(")");
    });
    let rows = connection.fetch(query).await?;
    let count =
        |column| rows.first().map_or(Ok(0), |row| row.integer(column).map(i64::unsigned_abs));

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
    if count(1)? > 0 {
        heads = connection.fetch(head(DUE, 0)).await?;
    }
    while count(0)? > 0
        && let Some(row) = connection.fetch(head(READY, after)).await?.pop()
    {
        after = row.integer(0)?;
        heads.push(row);
    }
    let oldest = heads.iter().filter_map(|row| Envelope::enqueued_at_of(row.bytes(1).ok()?)).min();
    Ok(QueueCounts::exact([count(0)? + count(1)?, count(2)?, count(3)?, count(4)?], oldest))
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
