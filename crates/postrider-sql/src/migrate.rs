use std::sync::Arc;

use futures_util::future::BoxFuture;
use postrider_core::{ColumnKind, Error, ErrorKind, Result, Value};

use crate::dialect::{Access, Connection, Dialect};
use crate::query::{Argument, Query, Tables};
use crate::store::Store;

/// Brings the schema up to this build's version. Any number of processes may do so at once.
/// Returns whether it was behind.
pub async fn migrate<D: Dialect>(store: &Arc<Store<D>>) -> Result<bool> {
    let found = store
        .run(Access::Read, |store, connection| Box::pin(version(&store.tables, connection)))
        .await?;
    if statements(&store.tables, found)?.is_empty() {
        return Ok(false);
    }
    if !store.tables.may_create {
        return Err(missing(found));
    }
    let migrated = store.run(Access::Schema, |store, connection| {
        Box::pin(locked(store, connection, |store, connection| Box::pin(apply(store, connection))))
    });
    migrated.await.map(|()| true).map_err(|error| match error.kind() {
        ErrorKind::Denied => error.context(format_args!(
            "cannot create the tables; have an account that may do so run the SQL from \
             `postrider::sql::migrations(url, {found})`"
        )),
        _ => error.context("cannot create the tables"),
    })
}

pub fn missing(found: usize) -> Error {
    let state = if found == 0 {
        "has no tables of Postrider's"
    } else {
        "has the tables of an older Postrider"
    };
    Error::new(
        ErrorKind::Refused,
        format!("the database {state}; check the URL, or run `postrider migrate`"),
    )
}

/// Runs `change` while no other process changes the schema.
pub async fn locked<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
    change: impl for<'a> FnOnce(&'a Store<D>, &'a mut D::Connection) -> BoxFuture<'a, Result<()>>,
) -> Result<()> {
    let [lock, unlock] = D::SYNTAX.schema_lock;
    if let Some(lock) = lock
        && connection.number(store.query(lock, &[])).await? != 1
    {
        return Err(Error::unavailable("another process is changing the tables"));
    }
    let changed = change(store, connection).await;
    if let Some(unlock) = unlock {
        // This lock is the connection's, and the next to have it must see what was done.
        connection.execute(store.query("COMMIT", &[])).await?;
        connection.fetch(store.query(unlock, &[])).await?;
    }
    changed
}

/// What takes the schema from version `found` to this build's.
pub fn statements(tables: &Tables, found: usize) -> Result<Vec<Query<'_>>> {
    let known = tables.syntax.migrations;
    let pending = known.get(found..).ok_or_else(|| {
        let cause = format!(
            "the database's schema is version {found}, newer than the version {} that this build \
             knows; upgrade Postrider",
            known.len()
        );
        Error::new(ErrorKind::Refused, cause)
    })?;
    let mut queries = Vec::new();
    for (version, script) in (found + 1..).zip(pending) {
        queries.extend(
            script.split_terminator(";\n").map(|statement| tables.query(statement.trim(), &[])),
        );
        queries.push(
            tables.query(&format!("INSERT INTO {{$schema}} (version) VALUES ({version})"), &[]),
        );
    }
    Ok(queries)
}

async fn apply<D: Dialect>(store: &Store<D>, connection: &mut D::Connection) -> Result<()> {
    // Creating a schema takes a right on the database, even if it exists.
    if let Some(schema) = &store.tables.schema
        && connection.number(store.query("{has_schema} ?1", &[Argument::Text(schema)])).await? == 0
    {
        let mut create = store.query("CREATE SCHEMA ", &[]);
        create.name(schema);
        connection.execute(create).await?;
    }
    // Another process may have done it while this one waited for the lock.
    for statement in statements(&store.tables, version(&store.tables, connection).await?)? {
        connection.execute(statement).await?;
    }
    Ok(())
}

pub async fn version(tables: &Tables, connection: &mut impl Connection) -> Result<usize> {
    let Tables { schema, prefix, syntax, .. } = tables;
    let (schema, table) =
        (schema.as_deref().map_or(Value::Null, Value::from), format!("{prefix}schema"));
    let arguments = [Argument::Cell(ColumnKind::Text, &schema), Argument::Text(&table)];
    if connection.number(tables.query(syntax.has_table, &arguments)).await? == 0 {
        return Ok(0);
    }
    let version = connection
        .number(tables.query("SELECT coalesce(max(version), 0) FROM {$schema}", &[]))
        .await?;
    Ok(usize::try_from(version).unwrap_or(usize::MAX))
}
