//! Leaves out the unique messages whose equal waits.
//!
//! A row has its key from its publish until it is first claimed, and a unique index settles races.
//! Since the key is in the row, none can be left behind.

use std::sync::atomic::Ordering;

use foldhash::HashSet;
use postrider_core::{Fingerprint, Result, UnixMillis};

use crate::dialect::{Connection, Dialect, Row};
use crate::query::Argument::{Integer, Keys, Text};
use crate::query::Query;
use crate::rows::{self, Placed};
use crate::store::Store;

/// How a dialect's error for a key that is taken starts.
const TAKEN: &str = "another transaction has stored the same key";

/// Each lost race shows more of the others' keys, unless the transaction has a fixed snapshot.
const ROUNDS: usize = 16;

const KEYS_AT_ONCE: usize = 1024;

/// Once this many keys in a row have been new, the index alone is left to find a duplicate. It does
/// so by an error, which the server logs.
const TRUST_AFTER: usize = 4096;

#[cfg(any(feature = "postgres", feature = "mysql"))]
pub fn taken(cause: &str) -> postrider_core::Error {
    postrider_core::Error::unavailable(format!("{TAKEN}: {cause}"))
}

/// Inserts the rows that are no duplicates, and returns for each row whether it was inserted.
pub async fn insert<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
    rows: &[Placed<'_>],
) -> Result<Vec<bool>> {
    let keys: Vec<_> = rows.iter().filter_map(|row| row.key).collect();
    if keys.is_empty() {
        return rows::insert(store, connection, rows).await.map(|()| vec![true; rows.len()]);
    }
    // Where one writer locks out the others, there is no race to lose.
    let can_race = D::SYNTAX.write_lock.is_none();
    if can_race {
        connection.command("SAVEPOINT postrider_unique").await?;
    }
    let mut round = 0;
    loop {
        // On MySQL, locking a key that is not there locks a gap, and two publishers would deadlock.
        let found = match round {
            0 if can_race && store.new_keys.load(Ordering::Relaxed) >= TRUST_AFTER => Vec::new(),
            0 if can_race => holders(store, connection, &keys, "")
                .await?
                .into_iter()
                .map(|(key, _)| key)
                .collect(),
            _ => keys.clone(),
        };
        match found.is_empty() {
            true => _ = store.new_keys.fetch_add(keys.len(), Ordering::Relaxed),
            false => store.new_keys.store(0, Ordering::Relaxed),
        }
        let mut taken = lock(store, connection, &found).await?;
        taken.reserve(keys.len());
        let is_new: Vec<_> =
            rows.iter().map(|row| row.key.is_none_or(|key| taken.insert(key))).collect();
        let new: Vec<_> =
            rows.iter().zip(&is_new).filter_map(|(row, is_new)| is_new.then_some(*row)).collect();
        round += 1;
        match rows::insert(store, connection, &new).await {
            Ok(()) if !can_race => return Ok(is_new),
            Ok(()) => {
                return connection
                    .command("RELEASE SAVEPOINT postrider_unique")
                    .await
                    .map(|()| is_new);
            }
            Err(error) if round < ROUNDS && error.to_string().starts_with(TAKEN) => {
                connection.command("ROLLBACK TO SAVEPOINT postrider_unique").await?;
            }
            Err(error) => return Err(error),
        }
    }
}

/// Returns the keys that a message holds, and frees those whose message has expired.
///
/// No worker gets such a message until this transaction ends, so its handler sees all that the
/// skipped one's would have seen.
async fn lock<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
    keys: &[Fingerprint],
) -> Result<HashSet<Fingerprint>> {
    let now = UnixMillis::now().0.cast_signed();
    let (mut held, mut expired) = (HashSet::default(), Vec::new());
    for (key, until) in holders(store, connection, keys, "{share}").await? {
        if until > now { _ = held.insert(key) } else { expired.push(key) }
    }
    for keys in expired.chunks(KEYS_AT_ONCE) {
        let starts = starts(keys);
        let mut free = with_keys(store, "UPDATE {$messages} SET _unique = NULL", keys, &starts);
        free.add("AND _unique_until <= ?1", &[Integer(now)]);
        connection.execute(free).await?;
    }
    Ok(held)
}

/// The keys that some row has, and any that start alike, each with when its message expires.
async fn holders<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
    keys: &[Fingerprint],
    lock: &str,
) -> Result<Vec<(Fingerprint, i64)>> {
    let mut found = Vec::new();
    for keys in keys.chunks(KEYS_AT_ONCE) {
        let (find, starts) = (
            "SELECT _unique, coalesce(_unique_until, 9223372036854775807) FROM {$messages} {by_key}",
            starts(keys),
        );
        let mut query = with_keys(store, find, keys, &starts);
        query.add(lock, &[]);
        for row in connection.fetch(query).await? {
            found
                .push((Fingerprint(row.bytes(0)?.try_into().unwrap_or_default()), row.integer(1)?));
        }
    }
    Ok(found)
}

/// A key's first three bytes.
pub fn start(Fingerprint([a, b, c, ..]): Fingerprint) -> i64 {
    (i32::from_be_bytes([a, b, c, 0]) >> 8).into()
}

/// A JSON array of them. In order, they are quicker to look up.
fn starts(keys: &[Fingerprint]) -> String {
    let mut starts: Vec<_> = keys.iter().copied().map(start).collect();
    starts.sort_unstable();
    // Integers always serialise.
    serde_json::to_string(&starts).unwrap_or_default()
}

fn with_keys<'a, D: Dialect>(
    store: &'a Store<D>,
    statement: &str,
    keys: &'a [Fingerprint],
    starts: &'a str,
) -> Query<'a> {
    let mut query = store.query(statement, &[]);
    query.text(" WHERE _unique IS NOT NULL AND ");
    match D::SYNTAX.indexes_key_starts {
        // As a join, the list is not first copied into an index of its own.
        true => query.add(
            "_id IN (SELECT held._id FROM json_each(?1) AS starts CROSS JOIN {$messages} AS held \
            ON held._unique_start = starts.value AND held._unique IS NOT NULL) ",
            &[Text(starts)],
        ),
        false => query.add("_unique ?1 ", &[Keys(keys)]),
    };
    query
}
