//! Takes messages under a lease. Overdue leases and delays are seen to on the way, so that no
//! process has to be the one that does the upkeep.

use postrider_core::transport::{Condition, Demand, Incoming};
use postrider_core::{Bytes, Error, Result};

use crate::dialect::{Connection, Dialect, Row};
use crate::filter;
use crate::query::Argument::{Ids, Integer, Text};
use crate::rows::ranks;
use crate::store::{Store, millis};
use crate::subscription::Lease;

pub struct Claimed<D: Dialect> {
    pub rows: Vec<<D::Connection as Connection>::Row>,
    pub may_be_more: bool,
}

pub async fn claim<D: Dialect>(
    store: &Store<D>,
    lease: &Lease,
    connection: &mut D::Connection,
    demand: Demand,
    condition: &Condition,
) -> Result<Claimed<D>> {
    let has_promoted = keep_up(store, lease, connection).await?;
    let [lowest, highest] = ranks(demand.lane).map(Integer);
    // A ready row's rank is its position. Only a column's index has the rank, so ordering by that
    // gets the index used, whatever the database's statistics say.
    let has_index = filter::pins_index(condition, &store.columns.lock());
    let (order, hint) = if has_index { ("_rank", "") } else { ("_position", "{by_place}") };
    let mut pick =
        store.query("{joined}SELECT concat(_id, ' ', _size) AS entry FROM {$messages} ", &[]);
    pick.add(hint, &[]).add(" WHERE _queue = ?1 AND _state = 2 AND ", &[Text(&lease.queue)]);
    pick.text(order).add(" BETWEEN ?1 AND ?2 AND ", &[lowest, highest]);
    filter::write(&mut pick, condition);
    let limit = Integer(demand.messages.try_into().unwrap_or(i64::MAX));
    pick.text(" ORDER BY ").text(order).add(", _id LIMIT ?1 {lock_range}{end_joined}", &[limit]);

    let (mut ids, bytes) = within_budget(&connection.fetch(pick).await?, demand.bytes)?;
    let mut may_be_more = has_promoted || ids.len() == demand.messages || bytes >= demand.bytes;
    if D::SYNTAX.locks_by_id && !ids.is_empty() {
        let lock = "SELECT _id FROM {$messages} {by_id} WHERE _id ?1 AND _state = 2 AND _position BETWEEN ?2 AND ?3 {skip_locked}";
        let locked = connection.numbers(store.query(lock, &[Ids(&ids), lowest, highest])).await?;
        // What another worker got first makes room for what is behind it, once that has committed.
        may_be_more |= locked.len() < ids.len() && !locked.is_empty();
        ids = locked;
    }
    if ids.is_empty() {
        return Ok(Claimed { rows: Vec::new(), may_be_more });
    }
    let take = "UPDATE {$messages} {by_id} SET _state = 4, _position = ?2 WHERE _id ?1 {returning}";
    let mut rows = connection.fetch(store.query(take, &[Ids(&ids), Integer(lease.id)])).await?;
    if rows.is_empty() {
        let load = "SELECT _id, _rank, _lost, _envelope FROM {$messages} {by_id} WHERE _id ?1";
        rows = connection.fetch(store.query(load, &[Ids(&ids)])).await?;
    }
    Ok(Claimed { rows, may_be_more })
}

/// Returns whether it made delayed messages ready, in which case more may be due.
async fn keep_up<D: Dialect>(
    store: &Store<D>,
    lease: &Lease,
    connection: &mut D::Connection,
) -> Result<bool> {
    let (queue, allowance) = (Text(&lease.queue), Integer(millis(store.outage.allowance())));
    // The lock keeps others from ending this lease while it takes on messages.
    let survey = "SELECT coalesce((SELECT min(_position) FROM {$messages} WHERE _queue = ?2 AND _state = 3) - {now}, 1), \
        coalesce((SELECT min(expires_at) FROM {$leases} WHERE queue = ?2 AND id <> ?1) + ?3 - {now}, 1) \
        FROM {$leases} WHERE id = ?1 {share}";
    let survey =
        connection.fetch(store.query(survey, &[Integer(lease.id), queue, allowance])).await?;
    let survey = survey.first().ok_or_else(Error::lease_lost)?;
    let (is_due, is_overdue) = (survey.integer(0)? <= 0, survey.integer(1)? <= 0);
    if is_overdue {
        let overdue = "SELECT id FROM {$leases} WHERE queue = ?2 AND id <> ?1 AND expires_at + ?3 <= {now} {skip_locked}";
        for other in
            connection.numbers(store.query(overdue, &[Integer(lease.id), queue, allowance])).await?
        {
            lease.end(store, connection, other, 1).await?;
        }
    }
    if !is_due {
        return Ok(false);
    }
    let due = "SELECT _id FROM {$messages} {by_place} WHERE _queue = ?1 AND _state = 3 AND _position <= {now} \
        ORDER BY _position LIMIT 4096 {lock_range}";
    let due = connection.numbers(store.query(due, &[queue])).await?;
    if !due.is_empty() {
        let promote = "UPDATE {$messages} {by_id} SET _state = 2, _position = _rank WHERE _id ?1 AND _state = 3";
        connection.execute(store.query(promote, &[Ids(&due)])).await?;
    }
    Ok(!due.is_empty())
}

/// The ids up to the one that fills the budget, and their size. Each row is `id size id size …`.
fn within_budget(picked: &[impl Row], budget: usize) -> Result<(Vec<i64>, usize)> {
    let (mut ids, mut bytes) = (Vec::new(), 0);
    for row in picked {
        let mut numbers = row.text(0)?.split(' ').filter_map(|number| number.parse::<i64>().ok());
        while let Some((id, size)) = numbers.next().zip(numbers.next()).filter(|_| bytes < budget) {
            ids.push(id);
            bytes += usize::try_from(size).unwrap_or(0);
        }
    }
    Ok((ids, bytes))
}

/// The messages in the order of delivery.
pub fn decode(rows: &[impl Row]) -> Result<Vec<Incoming>> {
    let mut ordered = Vec::with_capacity(rows.len());
    for row in rows {
        ordered.push(((row.integer(1)?, row.integer(0)?), row));
    }
    ordered.sort_unstable_by_key(|(order, _)| *order);
    let messages = ordered.into_iter().map(|((_, id), row)| {
        let lost = u32::try_from(row.integer(2)?).unwrap_or(u32::MAX);
        Ok(Incoming::from_stored(id.cast_unsigned(), lost, Bytes::copy_from_slice(row.bytes(3)?)))
    });
    messages.collect()
}
