//! Estimates how many rows there are, where counting them takes a third of a second for each million.

use postrider_core::Result;

use crate::dialect::{Connection, Dialect, Row};
use crate::query::Argument::Text;
use crate::store::Store;

/// One row in so many is looked at.
const ONE_IN: i64 = 20;

const STRETCHES: i64 = 500;

/// A sample that has found rows in fewer stretches says too little.
const ENOUGH_STRETCHES: i64 = 50;

/// How a database gives a sample of a table.
#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code, reason = "each is made by one database's feature")]
pub enum Sampling {
    /// It counts quickly enough.
    Needless,
    Pages,
    /// The table is in the order of its ids.
    StretchesOfIds,
}

/// About how many of the queue's rows meet the condition, if a sample can tell.
pub async fn estimate<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
    queue: &str,
    condition: &str,
) -> Result<Option<i64>> {
    let sample = if D::SYNTAX.sampling == Sampling::Pages {
        let percent = 100 / ONE_IN;
        format!(
            "SELECT count(*), count(*) FROM {{$messages}} TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0) WHERE"
        )
    } else {
        let first = connection
            .number(store.query("SELECT coalesce(min(_id), 0) FROM {$messages}", &[]))
            .await?;
        let last = connection
            .number(store.query("SELECT coalesce(max(_id), 0) FROM {$messages}", &[]))
            .await?;
        let length = (last - first) / STRETCHES / ONE_IN + 1;
        let starts = (0..STRETCHES).map(|index| first + index * length * ONE_IN);
        let stretches =
            starts.map(|start| format!("_id BETWEEN {start} AND {}", start + length - 1));
        format!(
            "SELECT count(*), count(DISTINCT (_id - {first}) DIV {length}) FROM {{$messages}} {{by_id}} WHERE ({}) AND",
            Vec::from_iter(stretches).join(" OR ")
        )
    };
    let mut query = store.query(&sample, &[]);
    query.add(" _queue = ?1 AND ", &[Text(queue)]).add(condition, &[]).is_one_off = true;
    let Some(row) = connection.fetch(query).await?.pop() else { return Ok(None) };
    Ok((row.integer(1)? >= ENOUGH_STRETCHES).then_some(row.integer(0)? * ONE_IN))
}
