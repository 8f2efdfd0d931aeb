//! Takes messages under a lease. Overdue leases and delays are seen to on the way, so that no
//! process has to be the one that does the upkeep.

use std::time::Instant;

use postrider_core::transport::{Condition, Demand, Incoming};
use postrider_core::{Bytes, Error, Result};

use crate::dialect::{Connection, Dialect, Row};
use crate::filter;
use crate::lease::Lease;
use crate::query::Argument::{Ids, Integer, Text};
use crate::query::{Argument, Query};
use crate::rows::{READY_AT, ranks};
use crate::store::{Store, millis};

type Rows<D> = Vec<<<D as Dialect>::Connection as Connection>::Row>;

const TAKE: &str =
    "UPDATE {no_undo} {$messages} {by_id} SET _state = 4, _position = ?1, _unique = NULL WHERE ";
/// Each column costs sqlx an allocation, so two share one.
const TAKEN: &str = "_id, _lost * 128 + _rank, _envelope";

const MAX_PICK: usize = 4096;

pub struct Claimed<D: Dialect> {
    pub rows: Rows<D>,
    pub may_be_more: bool,
}

/// Which of a queue's ready messages a claim is after.
struct Wanted<'a> {
    lease: &'a Lease,
    demand: Demand,
    condition: &'a Condition,
}

/// The upkeep is left out unless it `is_due` or nothing is found without it.
pub async fn claim<D: Dialect>(
    store: &Store<D>,
    lease: &Lease,
    connection: &mut D::Connection,
    demand: Demand,
    condition: &Condition,
    is_due: bool,
) -> Result<Claimed<D>> {
    let (wanted, began) = (Wanted { lease, demand, condition }, Instant::now());
    // Rows that are taken by id are taken under the lock that the upkeep gets.
    let keeps_up_first = is_due || D::SYNTAX.takes_by_id;
    let mut has_changed = keeps_up_first && keep_up(store, lease, connection, began).await?;
    let rows = if D::SYNTAX.takes_by_id {
        let (rows, was_outrun) = wanted.take_by_id(store, connection).await?;
        has_changed |= was_outrun;
        rows
    } else {
        wanted.take(store, connection).await?
    };
    if rows.is_empty() && !keeps_up_first {
        has_changed = keep_up(store, lease, connection, began).await?;
    }
    let bytes = rows.iter().map(|row| row.bytes(2).map(<[u8]>::len)).sum::<Result<usize>>()?;
    let is_full = rows.len() == demand.messages || bytes >= demand.bytes;
    Ok(Claimed { rows, may_be_more: has_changed || is_full })
}

impl<'a> Wanted<'a> {
    async fn take<D: Dialect>(
        &self,
        store: &'a Store<D>,
        connection: &mut D::Connection,
    ) -> Result<Rows<D>> {
        let mut take = store.query(TAKE, &[Integer(self.lease.id)]);
        take.add(
            "EXISTS (SELECT 1 FROM {$leases} WHERE id = ?1 {share}) AND ",
            &[Integer(self.lease.id)],
        );
        take.add(
            "{row} = ANY(ARRAY(SELECT _row FROM (SELECT _row, sum(_size) OVER (ROWS UNBOUNDED PRECEDING) - _size AS _before FROM (",
            &[],
        );
        self.pick(store, &mut take, self.demand.messages, &[]);
        take.add(") picked) summed WHERE _before < ?1)) RETURNING ", &[count(self.demand.bytes)])
            .text(TAKEN);
        connection.fetch(take).await
    }

    /// Also returns whether another worker got some first, which makes room for those behind them.
    async fn take_by_id<D: Dialect>(
        &self,
        store: &'a Store<D>,
        connection: &mut D::Connection,
    ) -> Result<(Rows<D>, bool)> {
        let [lowest, highest] = ranks(self.demand.lane).map(|rank| Integer(READY_AT + rank));
        let (mut rows, mut passed) = (Vec::new(), Vec::new());
        // The pick sees no locks, so it must be moved on past the rows that others hold.
        while rows.is_empty() {
            let mut pick = store.query("{joined}", &[]);
            let most = self.demand.messages.max(passed.len()).min(MAX_PICK);
            self.pick(store, &mut pick, most, &passed);
            pick.add("{end_joined}", &[]);
            let picked = within_budget(&connection.fetch(pick).await?, self.demand.bytes)?;
            if picked.is_empty() {
                return Ok((rows, false));
            }
            let mut lock = store.query("SELECT ", &[]);
            lock.text(TAKEN).add(
                " FROM {$messages} {by_id} WHERE _id ?1 AND _state = 2 AND _position BETWEEN ?2 AND ?3 LIMIT ?4 {skip_locked}",
                &[Ids(&picked), lowest, highest, count(self.demand.messages)],
            );
            rows = connection.fetch(lock).await?;
            passed.extend(picked);
        }
        let ids = rows.iter().map(|row| row.integer(0)).collect::<Result<Vec<_>>>()?;
        let mut take = store.query(TAKE, &[Integer(self.lease.id)]);
        take.add("_id ?1", &[Ids(&ids)]);
        connection.execute(take).await?;
        Ok((rows, ids.len() < passed.len()))
    }

    /// Adds a query for the next rows and their sizes.
    fn pick<D: Dialect>(
        &self,
        store: &Store<D>,
        query: &mut Query<'a>,
        most: usize,
        passed: &'a [i64],
    ) {
        // A ready row's position follows its rank. Only a column's index has the rank, so ordering
        // by that gets the index used, whatever the database's statistics say.
        let has_index = filter::pins_index(self.condition, &store.columns.lock());
        let (order, hint, base) =
            if has_index { ("_rank", "", 0) } else { ("_position", "{by_place}", READY_AT) };
        query.add("SELECT {row} AS _row, _size FROM {$messages} ", &[]).add(hint, &[]);
        query.add(" WHERE _queue = ?1 AND _state = 2 AND ", &[Text(&self.lease.queue)]);
        query.text(order).add(
            " BETWEEN ?1 AND ?2 AND ",
            &ranks(self.demand.lane).map(|rank| Integer(base + rank)),
        );
        if !passed.is_empty() {
            query.add("_id NOT ?1 AND ", &[Ids(passed)]);
        }
        filter::write(query, self.condition);
        query.text(" ORDER BY ").text(order).add(", _id LIMIT ?1 {lock_range}", &[count(most)]);
    }
}

/// The ids up to the one that fills the budget. Each row is `id size id size …`.
fn within_budget(picked: &[impl Row], budget: usize) -> Result<Vec<i64>> {
    let (mut ids, mut bytes) = (Vec::new(), 0);
    for row in picked {
        let mut numbers = row.text(0)?.split(' ').filter_map(|number| number.parse::<i64>().ok());
        while let Some((id, size)) = numbers.next().zip(numbers.next()).filter(|_| bytes < budget) {
            ids.push(id);
            bytes += usize::try_from(size).unwrap_or(0);
        }
    }
    Ok(ids)
}

fn count(count: usize) -> Argument<'static> {
    Integer(count.try_into().unwrap_or(i64::MAX))
}

/// Returns whether it made messages ready, in which case more may be due.
async fn keep_up<D: Dialect>(
    store: &Store<D>,
    lease: &Lease,
    connection: &mut D::Connection,
    began: Instant,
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
    let mut has_ended = false;
    if is_overdue {
        let overdue = "SELECT id, {now} - expires_at FROM {$leases} \
            WHERE queue = ?2 AND id <> ?1 AND expires_at + ?3 <= {now} {skip_locked}";
        let overdue =
            connection.fetch(store.query(overdue, &[Integer(lease.id), queue, allowance])).await?;
        // This very transaction may be what has kept them from renewing.
        store.outage.note(began, true);
        let allowance = millis(store.outage.allowance());
        for other in overdue {
            if other.integer(1)? >= allowance {
                lease.end(store, connection, other.integer(0)?, 1).await?;
                has_ended = true;
            }
        }
    }
    if !is_due {
        return Ok(has_ended);
    }
    let due = "SELECT {row} FROM {$messages} {by_place} WHERE _queue = ?1 AND _state = 3 AND _position <= {now} \
        ORDER BY _position LIMIT 4096 {lock_range}";
    let mut ids = Vec::new();
    if D::SYNTAX.takes_by_id {
        ids = connection.numbers(store.query(due, &[queue])).await?;
    }
    if !ids.is_empty() {
        // A user's transaction may hold one of them for long.
        let lock = "SELECT _id FROM {$messages} {by_id} WHERE _id ?1 AND _state = 3 AND _position <= {now} {skip_locked}";
        ids = connection.numbers(store.query(lock, &[Ids(&ids)])).await?;
    }
    let mut promote = store.query(
        "UPDATE {no_undo} {$messages} {by_id} SET _state = 2, _position = {ready} WHERE ",
        &[],
    );
    match (D::SYNTAX.takes_by_id, &ids[..]) {
        (true, []) => return Ok(has_ended),
        (true, ids) => promote.add("_id ?1", &[Ids(ids)]),
        (false, _) => promote.add("{row} = ANY(ARRAY(", &[]).add(due, &[queue]).text("))"),
    };
    Ok(connection.execute(promote).await? > 0 || has_ended)
}

/// The messages in the order of delivery.
pub fn decode(rows: &[impl Row]) -> Result<Vec<Incoming>> {
    let mut ordered = Vec::with_capacity(rows.len());
    for row in rows {
        ordered.push(((row.integer(1)? % 128, row.integer(0)?), row));
    }
    ordered.sort_unstable_by_key(|(order, _)| *order);
    let messages = ordered.into_iter().map(|((_, id), row)| {
        let lost = u32::try_from(row.integer(1)? / 128).unwrap_or(u32::MAX);
        Ok(Incoming::from_stored(id.cast_unsigned(), lost, Bytes::copy_from_slice(row.bytes(2)?)))
    });
    messages.collect()
}
