use std::collections::HashSet;

use postrider_core::Result;
use postrider_core::transport::{Action, Settlement};

use crate::dialect::{Connection, Dialect};
use crate::lease::Lease;
use crate::query::Argument::{Ids, Integer, Text};
use crate::rows::{self, Placed, Stored};
use crate::store::Store;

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
    pub fn of<'a>(batch: impl IntoIterator<Item = &'a Settlement>) -> Self {
        let mut changes = Self::default();
        for Settlement { tag, action } in batch {
            let id = tag.cast_signed();
            match action {
                Action::Ack => changes.deleted.push(id),
                Action::Release => changes.released.push(id),
                Action::Isolate => {
                    changes.isolated.push(id);
                    changes.released.push(id);
                }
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

    /// Whether a worker may have something to do afterwards.
    pub fn makes_work(&self) -> bool {
        !(self.released.is_empty() && self.copied.is_empty())
    }

    /// Each statement touches only rows that the lease still covers, so repeating it changes nothing.
    pub async fn make<D: Dialect>(
        &self,
        store: &Store<D>,
        lease: &Lease,
        connection: &mut D::Connection,
    ) -> Result<()> {
        lease.renew(store, connection).await?;
        let on_held = |statement, ids| {
            let ids: &[i64] = ids;
            let [least, most] =
                [ids.iter().min(), ids.iter().max()].map(|id| Integer(*id.unwrap_or(&0)));
            let mut query = store.query(statement, &[]);
            query.add(
                " WHERE _queue = ?3 AND _state = 4 AND _position = ?2 AND {held_id} ?1",
                &[Ids(ids), Integer(lease.id), Text(&lease.queue), least, most],
            );
            query
        };
        let ids: Vec<_> = self.copied.iter().map(|(id, _)| *id).collect();
        if !ids.is_empty() {
            let held =
                connection.numbers(on_held("SELECT _id FROM {$messages} {by_id}", &ids)).await?;
            let held: HashSet<_> = held.into_iter().collect();
            let mut copies = Vec::with_capacity(held.len());
            copies.extend(
                self.copied.iter().filter(|(id, _)| held.contains(id)).map(|(_, message)| Placed {
                    queue: &lease.queue,
                    message,
                    key: None,
                }),
            );
            rows::insert(store, connection, &copies).await?;
        }
        for (statement, ids) in [
            ("DELETE {from_messages} {$messages} {by_id}", &self.deleted),
            ("UPDATE {no_undo} {$messages} {by_id} SET _rank = 100, _lost = 0", &self.isolated),
            (
                "UPDATE {no_undo} {$messages} {by_id} SET _state = 2, _position = {ready}",
                &self.released,
            ),
        ] {
            if !ids.is_empty() {
                connection.execute(on_held(statement, ids)).await?;
            }
        }
        Ok(())
    }
}
