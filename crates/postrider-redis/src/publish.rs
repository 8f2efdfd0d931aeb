//! Routes messages by a cached copy of the bindings, and stores them.
//!
//! On one server, the script that stores also checks that the copy is current. In a cluster the
//! bindings and each queue are in slots of their own, so each takes a call.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use postrider_core::transport::{Outgoing, Published, Router};
use postrider_core::{Destination, Error, Result, Text, UnixMillis};

use crate::bells::warn_of_channels;
use crate::bindings::refresh;
use crate::keys::{self, QueueKeys};
use crate::scripts::PUBLISH;
use crate::transport::Shared;

/// One script takes no further message once it stores this many copies or bytes.
const MAX_COPIES: usize = 8192;
const MAX_BYTES: usize = 16 << 20;

/// The copies that a cluster has stored of messages whose other copies failed. When such a message
/// is tried again, they are left out.
#[derive(Default)]
pub struct PartlyStored(Mutex<HashMap<(Text, Vec<u8>), Instant>>);

/// By then the publisher has long given up.
const REMEMBER_FOR: Duration = Duration::from_secs(120);

/// The copies that go to one key: by queue, rank and delay.
type Groups<'a> = BTreeMap<(&'a Text, u8, u64), Vec<usize>>;

/// Some of a batch's messages, encoded and routed.
struct Load<'a> {
    buffer: Vec<u8>,
    entries: Vec<Range<usize>>,
    groups: Groups<'a>,
    results: Vec<Result<Published>>,
    /// How many copies of each message there are, less those that were skipped.
    copies: Vec<usize>,
    /// Each message's key and where its holder is. They are empty if it is not unique.
    keys: Vec<(&'a [u8], Range<usize>)>,
}

pub async fn publish(shared: &Shared, batch: &[Outgoing]) -> Result<Vec<Result<Published>>> {
    let is_direct =
        batch.iter().all(|message| matches!(message.way().destination, Destination::Queue(_)));
    let mut bindings = shared.bindings.lock().clone();
    if shared.is_cluster && !is_direct {
        bindings = refresh(shared, bindings).await?;
    }
    let (mut results, mut refreshes) = (Vec::with_capacity(batch.len()), 0);
    while results.len() < batch.len() {
        let mut load = Load::of(&batch[results.len()..], &bindings.router);
        let stored = if shared.is_cluster {
            Ok(load.store_by_queue(shared, &batch[results.len()..]).await)
        } else {
            load.store(shared, &load.groups, (!is_direct).then_some(&bindings.version)).await
        };
        let failure = match stored {
            Ok(Stored::Done(skipped)) => {
                load.note_skipped(skipped);
                results.append(&mut load.results);
                continue;
            }
            Ok(Stored::Stale) if refreshes < 5 => match refresh(shared, bindings.clone()).await {
                Ok(fresh) => {
                    (bindings, refreshes) = (fresh, refreshes + 1);
                    continue;
                }
                Err(error) => error,
            },
            Ok(Stored::Stale) => Error::unavailable("the bindings keep changing"),
            Err(error) => error,
        };
        if results.is_empty() {
            return Err(failure);
        }
        results.resize(batch.len(), Err(failure));
    }
    Ok(results)
}

enum Stored {
    /// With the index of a message for each copy that was skipped.
    Done(Vec<usize>),
    /// The bindings had changed, so nothing was stored.
    Stale,
}

impl<'a> Load<'a> {
    /// As many of the messages as one script should take, and at least one.
    fn of(messages: &'a [Outgoing], router: &'a Router) -> Self {
        let buffer =
            Vec::with_capacity(messages.iter().map(|message| message.envelope.size()).sum());
        let mut load = Self {
            buffer,
            entries: Vec::new(),
            groups: Groups::new(),
            results: Vec::new(),
            copies: Vec::new(),
            keys: Vec::new(),
        };
        let (mut copies, mut bytes) = (0, 0);
        for (index, message) in messages.iter().enumerate() {
            let (start, delay) = (load.buffer.len(), UnixMillis::count(message.delay));
            let holder =
                keys::write_entry(&message.envelope, delay > 0, message.unique, &mut load.buffer);
            load.keys.push((message.unique.as_ref().map_or(&[], |key| &key.0), holder));
            load.entries.push(start..load.buffer.len());
            let queues = router.queues(message.way());
            load.results.push(if queues.is_empty() {
                message.unrouted()
            } else {
                Ok(Published::Stored)
            });
            load.copies.push(queues.len());
            copies += queues.len();
            bytes += queues.len() * (load.buffer.len() - start);
            for queue in queues {
                load.groups.entry((queue, message.envelope.rank(), delay)).or_default().push(index);
            }
            if copies >= MAX_COPIES || bytes >= MAX_BYTES {
                break;
            }
        }
        load
    }

    fn note_skipped(&mut self, skipped: Vec<usize>) {
        for index in skipped {
            self.copies[index] -= 1;
            if self.copies[index] == 0 {
                self.results[index] = Ok(Published::Duplicate);
            }
        }
    }

    /// A message fails if any of its copies does, and may then be in its other queues.
    async fn store_by_queue(&mut self, shared: &Shared, messages: &[Outgoing]) -> Stored {
        let copy =
            |queue: &Text, index: usize| (queue.clone(), messages[index].envelope.to_bytes());
        let (mut queues, mut done, mut skipped) =
            (BTreeMap::<_, Groups>::new(), Vec::new(), Vec::new());
        for (key, mut indices) in std::mem::take(&mut self.groups) {
            let mut earlier = shared.partly_stored.0.lock();
            let was_stored = |index: &mut usize| {
                !earlier.is_empty() && earlier.remove(&copy(key.0, *index)).is_some()
            };
            done.extend(indices.extract_if(.., was_stored).map(|index| (key.0, index)));
            if !indices.is_empty() {
                queues.entry(key.0).or_default().insert(key, indices);
            }
        }
        let stored = join_all(queues.values().map(|groups| self.store(shared, groups, None))).await;
        for ((queue, groups), stored) in queues.iter().zip(stored) {
            for &index in groups.values().flatten() {
                match &stored {
                    Ok(_) => done.push((*queue, index)),
                    Err(error) if self.copies[index] > 1 => {
                        self.results[index] = Err(error.clone().with_unknown_outcome())
                    }
                    Err(error) => self.results[index] = Err(error.clone()),
                }
            }
            if let Ok(Stored::Done(indices)) = stored {
                skipped.extend(indices);
            }
        }
        let mut earlier = shared.partly_stored.0.lock();
        earlier.retain(|_, since| since.elapsed() < REMEMBER_FOR);
        let unfinished = done.into_iter().filter(|(_, index)| self.results[*index].is_err());
        earlier.extend(unfinished.map(|(queue, index)| (copy(queue, index), Instant::now())));
        Stored::Done(skipped)
    }

    async fn store(
        &self,
        shared: &Shared,
        groups: &Groups<'_>,
        version: Option<&String>,
    ) -> Result<Stored> {
        let namespace = &shared.settings.namespace;
        let queues: Vec<_> =
            groups.keys().map(|(queue, ..)| QueueKeys::new(namespace, queue)).collect();
        let keys = groups.keys().zip(&queues).flat_map(|(&(_, rank, delay), queue)| {
            [
                if delay > 0 { queue.get("delayed") } else { queue.ready(rank) },
                queue.get("sizes"),
                queue.get("unique"),
            ]
        });
        let keys: Vec<_> = keys.chain(version.map(|_| keys::bindings(namespace))).collect();
        let mut call = PUBLISH.call(&keys);
        call.arg(version.map_or("", String::as_str)).arg(UnixMillis::now().0);
        for (((_, _, delay), indices), queue) in groups.iter().zip(&queues) {
            let entries = indices.iter().map(|index| &self.buffer[self.entries[*index].clone()]);
            let keys = indices.iter().map(|index| &self.keys[*index]);
            let has_unique = keys.clone().any(|(key, _)| !key.is_empty());
            // The script compares them with each other only then, which is slow there.
            let mut seen = HashSet::with_capacity(if has_unique { indices.len() } else { 0 });
            let has_holders = has_unique
                && keys.clone().any(|(key, holder)| !holder.is_empty() || !seen.insert(*key));
            call.arg(&queue.prefix)
                .arg(delay)
                .arg(entries.clone().map(<[u8]>::len).max())
                .arg(u8::from(has_unique) + u8::from(has_holders))
                .arg(indices.len());
            let keys = keys.filter(|_| has_unique);
            let holders = keys
                .clone()
                .filter(|_| has_holders)
                .map(|(_, holder)| &self.buffer[holder.clone()]);
            for argument in entries.chain(keys.map(|(key, _)| *key)).chain(holders) {
                call.arg(argument);
            }
        }
        let tag = queues.first().map_or("", |queue| &queue.prefix);
        let ((answer, skipped), node): ((String, Vec<usize>), _) =
            shared.publisher.call_on(tag, &call, Some(&PUBLISH)).await?;
        match &*answer {
            "stale" => return Ok(Stored::Stale),
            "unheard" => warn_of_channels(),
            _ => {}
        }
        let sent: Vec<_> = groups.values().flatten().filter(|_| !skipped.is_empty()).collect();
        let skipped =
            skipped.into_iter().filter_map(|place| sent.get(place).map(|index| **index)).collect();
        shared.publisher.await_replicas(&node).await.map(|()| Stored::Done(skipped))
    }
}
