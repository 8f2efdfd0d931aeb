//! Takes messages under a lease. Overdue leases and delays are seen to on the way, so that no
//! process has to be the one that does the upkeep.

use postrider_core::transport::{Condition, Demand, Incoming};
use postrider_core::{Bytes, Error, Result};

use crate::dialect::{Connection, Dialect, Row};
use crate::filter;
use crate::query::Argument::{Ids, Integer, Text};
use crate::query::Query;
use crate::rows::ranks;
use crate::store::{Store, millis};
use crate::subscription::Lease;

type Rows<D> = Vec<<<D as Dialect>::Connection as Connection>::Row>;

const TAKE: &str =
    "UPDATE {$messages} {by_id} SET _state = 4, _position = ?1, _unique = NULL WHERE ";
const TAKEN: &str = "_id, _rank, _lost, _envelope";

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

pub async fn claim<D: Dialect>(
    store: &Store<D>,
    lease: &Lease,
    connection: &mut D::Connection,
    demand: Demand,
    condition: &Condition,
) -> Result<Claimed<D>> {
    let has_promoted = keep_up(store, lease, connection).await?;
    let wanted = Wanted { lease, demand, condition };
    let (rows, was_outrun) = if D::SYNTAX.locks_by_id {
        wanted.take_by_id(store, connection).await?
    } else {
        (wanted.take(store, connection).await?, false)
    };
    let bytes = rows.iter().map(|row| row.bytes(3).map(<[u8]>::len)).sum::<Result<usize>>()?;
    let is_full = rows.len() == demand.messages || bytes >= demand.bytes;
    Ok(Claimed { rows, may_be_more: has_promoted || was_outrun || is_full })
}

impl<'a> Wanted<'a> {
    async fn take<D: Dialect>(
        &self,
        store: &'a Store<D>,
        connection: &mut D::Connection,
    ) -> Result<Rows<D>> {
        let mut take = store.query(TAKE, &[Integer(self.lease.id)]);
        take.add(
            "{row} {among} SELECT _row FROM (SELECT _row, sum(_size) OVER (ROWS UNBOUNDED PRECEDING) - _size AS _before FROM (",
            &[],
        );
        self.pick(store, &mut take);
        let budget = Integer(self.demand.bytes.try_into().unwrap_or(i64::MAX));
        take.add(") picked) summed WHERE _before < ?1 {end_among} RETURNING ", &[budget])
            .text(TAKEN);
        connection.fetch(take).await
    }

    /// Also returns whether another worker got some first, which makes room for those behind them.
    async fn take_by_id<D: Dialect>(
        &self,
        store: &'a Store<D>,
        connection: &mut D::Connection,
    ) -> Result<(Rows<D>, bool)> {
        let mut pick = store.query("", &[]);
        self.pick(store, &mut pick);
        let (mut picked, mut bytes) = (Vec::new(), 0);
        for row in connection.fetch(pick).await? {
            if bytes < self.demand.bytes {
                picked.push(row.integer(0)?);
                bytes += usize::try_from(row.integer(1)?).unwrap_or(0);
            }
        }
        if picked.is_empty() {
            return Ok((Vec::new(), false));
        }
        let [lowest, highest] = ranks(self.demand.lane).map(Integer);
        let mut lock = store.query("SELECT ", &[]);
        lock.text(TAKEN).add(
            " FROM {$messages} {by_id} WHERE _id ?1 AND _state = 2 AND _position BETWEEN ?2 AND ?3 {skip_locked}",
            &[Ids(&picked), lowest, highest],
        );
        let rows = connection.fetch(lock).await?;
        let ids = rows.iter().map(|row| row.integer(0)).collect::<Result<Vec<_>>>()?;
        if !ids.is_empty() {
            let mut take = store.query(TAKE, &[Integer(self.lease.id)]);
            take.add("_id ?1", &[Ids(&ids)]);
            connection.execute(take).await?;
        }
        Ok((rows, (1..picked.len()).contains(&ids.len())))
    }

    /// Adds a query for the next rows and their sizes.
    fn pick<D: Dialect>(&self, store: &Store<D>, query: &mut Query<'a>) {
        // A ready row's rank is its position. Only a column's index has the rank, so ordering by that
        // gets the index used, whatever the database's statistics say.
        let has_index = filter::pins_index(self.condition, &store.columns.lock());
        let (order, hint) = if has_index { ("_rank", "") } else { ("_position", "{by_place}") };
        query.add("SELECT {row} AS _row, _size FROM {$messages} ", &[]).add(hint, &[]);
        query.add(" WHERE _queue = ?1 AND _state = 2 AND ", &[Text(&self.lease.queue)]);
        query.text(order).add(" BETWEEN ?1 AND ?2 AND ", &ranks(self.demand.lane).map(Integer));
        filter::write(query, self.condition);
        let limit = Integer(self.demand.messages.try_into().unwrap_or(i64::MAX));
        query.text(" ORDER BY ").text(order).add(", _id LIMIT ?1 {lock_range}", &[limit]);
    }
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
    let due = "SELECT {row} FROM {$messages} {by_place} WHERE _queue = ?1 AND _state = 3 AND _position <= {now} \
        ORDER BY _position LIMIT 4096 {lock_range}";
    let mut ids = Vec::new();
    if D::SYNTAX.locks_by_id {
        ids = connection.numbers(store.query(due, &[queue])).await?;
    }
    let mut promote =
        store.query("UPDATE {$messages} {by_id} SET _state = 2, _position = _rank WHERE ", &[]);
    match (D::SYNTAX.locks_by_id, &ids[..]) {
        (true, []) => return Ok(false),
        (true, ids) => promote.add("_id ?1 AND _state = 3", &[Ids(ids)]),
        (false, _) => promote.add("{row} {among} ", &[]).add(due, &[queue]).add("{end_among}", &[]),
    };
    Ok(connection.execute(promote).await? > 0 || !ids.is_empty())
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
