use postrider_core::Result;
use postrider_core::transport::{Action, Settlement};

use crate::dialect::Argument::{Ids, Integer};
use crate::dialect::{Connection, Dialect};
use crate::store::{Stored, now_for};
use crate::subscription::Lease;

/// A batch of settlements, sorted by the statement that carries each out.
#[derive(Default)]
pub struct Changes {
    deleted: Vec<i64>,
    released: Vec<i64>,
    isolated: Vec<i64>,
    /// A retry gets a new row, which puts it behind the messages that have had no turn yet.
    copied: Vec<(i64, Stored)>,
}

impl Changes {
    pub fn of(batch: &[Settlement]) -> Self {
        let mut changes = Self::default();
        for Settlement { tag, action } in batch {
            let id = tag.cast_signed();
            match action {
                Action::Ack => changes.deleted.push(id),
                Action::Release => changes.released.push(id),
                Action::Isolate => changes.isolated.push(id),
                Action::Retry(envelope, delay) => {
                    changes.copied.push((id, Stored::new(envelope, Some(*delay))));
                }
                Action::DeadLetter(envelope) => {
                    changes.copied.push((id, Stored::new(envelope, None)))
                }
            }
        }
        changes.deleted.extend(changes.copied.iter().map(|(id, _)| id));
        changes
    }
}

/// Each statement touches only rows that the lease still covers, so repeating it changes nothing.
pub async fn settle<D: Dialect>(
    lease: &Lease<D>,
    transaction: &mut D::Connection,
    changes: &Changes,
) -> Result<()> {
    lease.renew(transaction).await?;
    let Changes { deleted, released, isolated, copied } = changes;
    let stored: Vec<_> = copied.iter().map(|(_, stored)| stored).collect();
    let now = now_for::<D>(transaction, stored).await?;
    let rows: Vec<_> = copied.iter().map(|(id, stored)| stored.row(Integer(*id), now)).collect();
    transaction.execute_rows(&D::SQL.copy, &rows, &[Integer(lease.id)]).await?;
    for (sql, ids) in
        [(D::SQL.delete, deleted), (D::SQL.release, released), (D::SQL.isolate, isolated)]
    {
        if !ids.is_empty() {
            transaction.execute(sql, &[Ids(ids), Integer(lease.id)]).await?;
        }
    }
    Ok(())
}
