//! Takes messages under a lease. Overdue leases and delays are seen to on the way, so that no
//! process has to be the one that does the upkeep.

use postrider_core::transport::{Demand, Incoming};
use postrider_core::{Bytes, Error, Result};

use crate::dialect::Argument::{Ids, Integer, Text};
use crate::dialect::{Connection, Dialect, Row};
use crate::store::{millis, ranks};
use crate::subscription::Lease;

pub struct Claimed<D: Dialect> {
    pub rows: Vec<<D::Connection as Connection>::Row>,
    pub may_be_more: bool,
}

pub async fn claim<D: Dialect>(
    lease: &Lease<D>,
    transaction: &mut D::Connection,
    demand: Demand,
) -> Result<Claimed<D>> {
    keep_up(lease, transaction).await?;
    let [lowest, highest] = ranks(demand.lane).map(Integer);
    let limit = Integer(demand.messages.try_into().unwrap_or(i64::MAX));
    let picked =
        transaction.fetch(D::SQL.pick, &[Text(&lease.queue), lowest, highest, limit]).await?;
    let (ids, bytes) =
        within_budget(picked.first().map_or(Ok(""), |row| row.text(0))?, demand.bytes);
    if ids.is_empty() {
        return Ok(Claimed { rows: Vec::new(), may_be_more: false });
    }
    transaction.execute(D::SQL.take, &[Ids(&ids), Integer(lease.id)]).await?;
    let rows = transaction.fetch(D::SQL.load, &[Ids(&ids)]).await?;
    Ok(Claimed { rows, may_be_more: ids.len() == demand.messages || bytes >= demand.bytes })
}

async fn keep_up<D: Dialect>(lease: &Lease<D>, transaction: &mut D::Connection) -> Result<()> {
    let allowance = Integer(millis(lease.store.outage.allowance()));
    loop {
        let survey = transaction
            .fetch(D::SQL.survey, &[Integer(lease.id), Text(&lease.queue), allowance])
            .await?;
        let column = |index| survey.first().map_or(Ok(0), |row| row.integer(index));
        let (now, is_alive, is_due, overdue) = (column(0)?, column(1)?, column(2)?, column(3)?);
        if is_alive == 0 {
            return Err(Error::lease_lost());
        }
        if overdue != 0 {
            lease.end(transaction, overdue, 1).await?;
            continue;
        }
        if is_due != 0 {
            transaction.execute(D::SQL.promote_due, &[Text(&lease.queue), Integer(now)]).await?;
        }
        return Ok(());
    }
}

/// The ids from `id size id size …` up to the one that fills the budget, and their size.
fn within_budget(picked: &str, budget: usize) -> (Vec<i64>, usize) {
    let mut numbers = picked.split(' ').filter_map(|number| number.parse::<i64>().ok());
    let (mut ids, mut bytes) = (Vec::new(), 0);
    while let Some((id, size)) = numbers.next().zip(numbers.next()).filter(|_| bytes < budget) {
        ids.push(id);
        bytes += usize::try_from(size).unwrap_or(0);
    }
    (ids, bytes)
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
