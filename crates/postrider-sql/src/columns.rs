//! Adds dequeue columns to the table of messages as they are first needed.

use std::sync::Arc;

use postrider_core::{ColumnKind, ColumnSpec, Error, ErrorKind, Result};

use crate::dialect::{Access, Connection, Dialect, Row};
use crate::migrate::locked;
use crate::query::Argument::Text;
use crate::query::Query;
use crate::store::Store;

type Found = Option<(ColumnKind, bool)>;

/// Sees to it that the column exists, with its type and its index.
pub async fn ensure<D: Dialect>(store: &Arc<Store<D>>, column: &ColumnSpec) -> Result<()> {
    if is_known(store, column)? {
        return Ok(());
    }
    let wanted = column.clone();
    store
        .run(Access::Schema, move |store, connection| {
            Box::pin(async move {
                if let Some(sql) = D::SYNTAX.short_locks {
                    connection.execute(store.query(sql, &[])).await?;
                }
                ensure_on(store, connection, wanted).await
            })
        })
        .await?;
    let mut known = store.columns.lock();
    known.entry(column.name.clone()).or_insert((column.kind, false)).1 |= column.indexed;
    Ok(())
}

pub fn is_known<D>(store: &Store<D>, column: &ColumnSpec) -> Result<bool> {
    suffices(store.columns.lock().get(&column.name).copied(), column)
}

pub async fn ensure_on<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
    column: ColumnSpec,
) -> Result<()> {
    if suffices(find(store, connection, &column).await?, &column)? {
        return Ok(());
    }
    locked(store, connection, move |store, connection| Box::pin(add(store, connection, column)))
        .await
}

async fn add<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
    column: ColumnSpec,
) -> Result<()> {
    let found = find(store, connection, &column).await?;
    if suffices(found, &column)? {
        return Ok(());
    }
    let statements = statements(store, &column, found.is_some());
    let sql: Vec<_> = statements.iter().map(|query| query.sql.clone()).collect();
    for statement in statements {
        match connection.execute(statement).await {
            // Where changing a table is no transaction, a crash can have left this step done.
            Err(error)
                if !D::SYNTAX.has_transactional_ddl && error.to_string().contains("Duplicate") => {}
            Err(error) if error.kind() == ErrorKind::Denied => {
                let (name, sql) = (&column.name, sql.join("; "));
                return Err(error.context(format_args!(
                    "cannot add the column `{name}`; have its owner run `{sql}`"
                )));
            }
            Err(error) => {
                return Err(error.context(format_args!("cannot add the column `{}`", column.name)));
            }
            Ok(_) => {}
        }
    }
    Ok(())
}

/// They have no parameters, so that they can be shown.
fn statements<'a, D: Dialect>(
    store: &'a Store<D>,
    column: &ColumnSpec,
    exists: bool,
) -> Vec<Query<'a>> {
    let ColumnSpec { name, kind, indexed } = column;
    let (quote, sql_type) = (D::SYNTAX.quote, (D::SYNTAX.column_type)(*kind));
    let quoted = format!("{quote}{name}{quote}");
    // Left without the rows that no filter can pick, it is quick to build and to keep.
    let only = format!(" WHERE _state = 2 AND {quoted} IS NOT NULL");
    let only = if D::SYNTAX.has_partial_indexes { &only } else { "" };
    let steps = [
        (!exists, format!("ALTER TABLE {{$messages}} ADD COLUMN {quoted} {sql_type}")),
        (
            !exists,
            format!(
                "INSERT INTO {{$columns}} (name, kind, is_indexed) VALUES ('{name}', '{kind:?}', 0)"
            ),
        ),
        (
            *indexed,
            format!(
                "CREATE INDEX {{#by_{name}}} ON {{$messages}} (_queue, _state, {quoted}, _rank{{and_id}}){only}"
            ),
        ),
        (*indexed, format!("UPDATE {{$columns}} SET is_indexed = 1 WHERE name = '{name}'")),
    ];
    steps
        .into_iter()
        .filter(|(is_needed, _)| *is_needed)
        .map(|(_, sql)| store.query(&sql, &[]))
        .collect()
}

async fn find<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
    column: &ColumnSpec,
) -> Result<Found> {
    let query = store
        .query("SELECT kind, is_indexed FROM {$columns} WHERE name = ?1", &[Text(&column.name)]);
    let Some(row) = connection.fetch(query).await?.pop() else { return Ok(None) };
    let name = row.text(0)?;
    let unknown = || {
        Error::new(
            ErrorKind::Refused,
            format!("the column `{}` has the unknown type {name:?}", column.name),
        )
    };
    let kind =
        ColumnKind::ALL.into_iter().find(|kind| format!("{kind:?}") == name).ok_or_else(unknown)?;
    Ok(Some((kind, row.integer(1)? != 0)))
}

fn suffices(found: Found, column: &ColumnSpec) -> Result<bool> {
    let Some((kind, has_index)) = found else { return Ok(false) };
    column.check_kind(kind).map(|()| has_index || !column.indexed)
}
