//! Dead letters are a stream, whose ids stay put while others are removed. A replay is one script.

use std::sync::Arc;

use async_trait::async_trait;
use postrider_core::transport::{DeadCursor, Incoming};
use postrider_core::{Envelope, Result};

use crate::scripts::{ADD_DEAD, READ_DEAD, REMOVE_DEAD};
use crate::transport::Shared;

pub struct Cursor {
    shared: Arc<Shared>,
    queue: String,
    /// Those of the latest page. A letter's tag is its place here.
    ids: Vec<String>,
    /// The id of the newest letter, once it is known.
    last: String,
}

impl Cursor {
    pub fn new(shared: Arc<Shared>, queue: &str) -> Self {
        Self { shared, queue: queue.into(), ids: Vec::new(), last: String::new() }
    }
}

#[async_trait]
impl DeadCursor for Cursor {
    async fn next(&mut self) -> Result<Vec<Incoming>> {
        let after = self.ids.last().map_or("0-0", String::as_str);
        let (last, ids, entries): (_, Vec<_>, Vec<Vec<u8>>) = self
            .shared
            .on_queue(&self.queue, &READ_DEAD, |call| _ = call.arg(after).arg(&self.last))
            .await?;
        if !ids.is_empty() {
            (self.last, self.ids) = (last, ids);
        }
        Ok((0..)
            .zip(entries)
            .map(|(tag, entry)| Incoming::from_stored(tag, 0, entry.into()))
            .collect())
    }

    async fn remove(&mut self, letters: Vec<(u64, Option<Envelope>)>) -> Result<u64> {
        let removing = self.shared.on_queue(&self.queue, &REMOVE_DEAD, |call| {
            for (tag, again) in &letters {
                let Some(id) = self.ids.get(*tag as usize) else { continue };
                let (rank, entry) = again
                    .as_ref()
                    .map(|again| (again.rank(), again.to_bytes()))
                    .unwrap_or_default();
                call.arg(id).arg(rank).arg(&entry[..]);
            }
        });
        removing.await
    }
}

pub async fn add(shared: &Shared, queue: &str, letters: &[Envelope]) -> Result<()> {
    let adding = shared.on_queue(queue, &ADD_DEAD, |call| {
        letters.iter().for_each(|letter| _ = call.arg(&letter.to_bytes()[..]));
    });
    adding.await
}
