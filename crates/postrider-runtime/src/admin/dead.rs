use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use postrider_core::transport::{DeadCursor, Incoming};
use postrider_core::{Envelope, Error, ErrorKind, Result};
use serde::Serialize;

use super::grouping::{Group, Kind};
use super::message::{as_json, id_of, key_of};
use super::{Admin, after};
use crate::backoff::{CALL_TIMEOUT, within};
use crate::publish::{check_contents, start_anew};

/// Some of a queue's dead letters: all, until a method narrows them down.
///
/// Each action goes once through the letters that are there when it starts, a page at a time.
#[derive(Clone, Debug)]
#[must_use = "a selection does nothing until it is read, replayed or deleted"]
pub struct DeadLetters {
    admin: Admin,
    queue: String,
    ids: Option<HashSet<String>>,
    keys: Option<HashSet<String>>,
    group: Option<String>,
    text: Option<String>,
    oldest: u64,
}

/// A queue's dead letters, by how they failed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Groups {
    /// The largest first.
    pub groups: Vec<Group>,
    /// How many letters are in them.
    pub letters: u64,
}

enum Choice {
    Stays,
    /// It stays, and no further letter is wanted.
    Last,
    Deleted,
    Replayed(Box<Envelope>),
}

impl DeadLetters {
    pub(super) fn new(admin: Admin, queue: String) -> Self {
        Self { admin, queue, ids: None, keys: None, group: None, text: None, oldest: u64::MAX }
    }

    /// Only those with one of these message ids. Several letters may have the same.
    pub fn with_ids(self, ids: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { ids: Some(ids.into_iter().map(Into::into).collect()), ..self }
    }

    /// Only one letter for each of these [keys](super::MessageInfo::key).
    pub fn with_keys(self, keys: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { keys: Some(keys.into_iter().map(Into::into).collect()), ..self }
    }

    /// Only those in the group with this [id](Group::id).
    pub fn in_group(self, id: impl Into<String>) -> Self {
        Self { group: Some(id.into().trim().to_lowercase()), ..self }
    }

    /// Only those with this text, in any case, in their id, name, subject, error, headers or body.
    pub fn containing(self, text: &str) -> Self {
        Self { text: Some(text.to_lowercase()), ..self }
    }

    /// Only those among the queue's `count` oldest, which bounds the work.
    pub fn among_oldest(self, count: u64) -> Self {
        Self { oldest: count, ..self }
    }

    /// Up to `limit` of them, oldest first, after leaving out `skip`.
    pub async fn page(&self, mut skip: usize, limit: usize) -> Result<Vec<Envelope>> {
        let mut page = Vec::new();
        let keep = |letter| {
            match skip.checked_sub(1) {
                Some(rest) => skip = rest,
                None => page.extend((limit > 0).then_some(letter)),
            }
            if page.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        self.for_each(keep).await.map(|()| page)
    }

    /// Calls `visit` with each, oldest first, until it breaks off.
    pub async fn for_each(
        &self,
        mut visit: impl FnMut(Envelope) -> ControlFlow<()> + Send,
    ) -> Result<()> {
        let judge =
            |letter| Ok(if visit(letter).is_break() { Choice::Last } else { Choice::Stays });
        self.pass("read", judge).await.map(drop)
    }

    /// Groups them by how they failed.
    pub async fn groups(&self) -> Result<Groups> {
        let mut groups = HashMap::new();
        let count = |letter| {
            groups.entry(Kind::of(&letter)).or_insert_with_key(Group::new).add(&letter);
            ControlFlow::Continue(())
        };
        self.for_each(count).await?;
        let mut groups: Vec<Group> = groups.into_values().collect();
        groups.sort_by(|one, other| (other.count, &one.id).cmp(&(one.count, &other.id)));
        Ok(Groups { letters: groups.iter().map(|group| group.count).sum(), groups })
    }

    /// Makes them ready again in their queue, and in no other. Returns how many.
    ///
    /// Each keeps its id, headers and route. Its attempts and its expiration start anew, though
    /// handlers that had succeeded are not run again. If this is interrupted, no letter is lost; on
    /// RabbitMQ, some may be both ready and dead. A letter that this build cannot read stays, and
    /// fails the call once the others are done.
    pub async fn replay(&self) -> Result<u64> {
        self.pass("replayed", |letter| Ok(self.again(letter))).await
    }

    /// Like [`replay`](Self::replay), but `edit` changes each one first.
    pub async fn replay_edited(&self, mut edit: impl FnMut(&mut Envelope) + Send) -> Result<u64> {
        let judge = |old: Envelope| {
            let mut letter = old.clone();
            edit(&mut letter);
            if letter != old {
                check_contents(&letter, &self.admin.bus)
                    .map_err(|error| error.context(format_args!("the letter {:?}", id_of(&old))))?;
            }
            Ok(self.again(letter))
        };
        self.pass("replayed", judge).await
    }

    /// Deletes them for good. Returns how many.
    pub async fn delete(&self) -> Result<u64> {
        self.pass("deleted", |_| Ok(Choice::Deleted)).await
    }

    fn again(&self, mut letter: Envelope) -> Choice {
        start_anew(&mut letter, self.admin.bus.transport().now());
        Choice::Replayed(letter.into())
    }

    /// Returns how many letters were removed.
    async fn pass(
        &self,
        done: &str,
        judge: impl FnMut(Envelope) -> Result<Choice> + Send,
    ) -> Result<u64> {
        let admin = self.admin.of(&self.queue)?;
        let (mut cursor, mut removed) =
            (self.admin.patiently(|| admin.dead_letters(&self.queue)).await?, 0);
        let passed = self.go_through(&mut *cursor, judge, &mut removed).await;
        let closed = within(CALL_TIMEOUT, cursor.close()).await;
        passed.and(closed).map(|()| removed).map_err(|error| after(removed, done, error))
    }

    async fn go_through(
        &self,
        cursor: &mut dyn DeadCursor,
        mut judge: impl FnMut(Envelope) -> Result<Choice> + Send,
        removed: &mut u64,
    ) -> Result<()> {
        let (mut left, mut keys, mut unreadable) = (self.oldest, self.keys.clone(), None);
        while left > 0 {
            let (page, mut leaving) = (within(CALL_TIMEOUT, cursor.next()).await?, Vec::new());
            if page.is_empty() {
                break;
            }
            for Incoming { tag, envelope, damage, .. } in page {
                let Some(rest) = left.checked_sub(1) else { break };
                let is_selected = self.selects(&envelope)
                    && keys.as_mut().is_none_or(|keys| keys.remove(&key_of(&envelope)));
                left = if keys.as_ref().is_some_and(HashSet::is_empty) { 0 } else { rest };
                match is_selected.then(|| judge(envelope)).transpose()? {
                    None | Some(Choice::Stays) => {}
                    Some(Choice::Last) => left = 0,
                    Some(Choice::Deleted) => leaving.push((tag, None)),
                    Some(Choice::Replayed(_)) if damage.is_some() => unreadable = damage,
                    Some(Choice::Replayed(again)) => leaving.push((tag, Some(*again))),
                }
            }
            if !leaving.is_empty() {
                *removed += within(CALL_TIMEOUT, cursor.remove(leaving)).await?;
            }
        }
        unreadable.map_or(Ok(()), |cause| {
            Err(Error::new(ErrorKind::Refused, format!("some letters were left dead, as {cause}")))
        })
    }

    fn selects(&self, letter: &Envelope) -> bool {
        self.ids.as_ref().is_none_or(|ids| ids.contains(&*id_of(letter)))
            && self.group.as_ref().is_none_or(|id| Kind::of(letter).id() == *id)
            && self.text.as_ref().is_none_or(|text| self.mentions(letter, text))
    }

    fn mentions(&self, letter: &Envelope, wanted: &str) -> bool {
        let has = |text: &str| text.to_lowercase().contains(wanted);
        let failure = letter.failure().map(|failure| &*failure.error);
        let labels = [
            Some(&*id_of(letter)),
            letter.name.as_deref(),
            Some(&letter.route.subject),
            letter.properties.correlation_id.as_deref(),
            failure,
        ]
        .into_iter()
        .flatten()
        .any(has);
        labels
            || letter.headers.iter().any(|(_, value)| has(&value.describe()))
            || match str::from_utf8(&letter.body) {
                Ok(body) => has(body),
                Err(_) => as_json(letter, &self.admin.bus).is_some_and(|json| has(&json)),
            }
    }
}
