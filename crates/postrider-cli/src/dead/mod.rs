//! The commands on dead letters.

mod transfer;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use postrider::admin::{DeadLetters, Edit, Group, MessageInfo};
use serde::Serialize;
use serde_json::json;

use crate::exit::Exit;
use crate::input::Input;
use crate::messages::{self, Found, Paging};
use crate::output::{self, age, cut, several};
use crate::session::{Queue, Session, pair};

type ByQueue = Vec<(String, DeadLetters)>;

#[derive(Subcommand)]
pub enum Dead {
    /// List dead letters by their error; or one by one, if they are narrowed down
    List {
        #[command(flatten)]
        selection: Selection,
        /// One by one, though they are not narrowed down
        #[arg(long)]
        messages: bool,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show one in full
    Show {
        /// Its message id, or its key
        id: String,
        /// Its queue [default: any]
        #[arg(long, short)]
        queue: Option<String>,
        /// Print only its body, for editing
        #[arg(long)]
        body: bool,
    },
    /// Make them ready again, in their own queue alone
    Replay(Replay),
    /// Delete them for good
    Delete(Chosen),
    /// Write them out, a line of JSON each, and leave them where they are
    Export {
        #[command(flatten)]
        selection: Selection,
        /// A file that does not exist yet [default: standard output]
        #[arg(long, short)]
        file: Option<PathBuf>,
    },
    /// Read an export, or the folder of a `PoisonToDirectory`, into the dead letters
    Import(transfer::Import),
}

/// Some dead letters: of every queue, unless one is named.
#[derive(Args)]
pub struct Selection {
    #[command(flatten)]
    queue: Queue,
    /// Only those with this message id; give it again for more
    #[arg(long, group = "named")]
    id: Vec<String>,
    /// Only the one with this key, where several have one id; give it again for more
    #[arg(long, group = "named")]
    key: Vec<String>,
    /// Only this group, as `dead list` shows it
    #[arg(long)]
    group: Option<String>,
    /// Only those with this text in their id, name, error, headers or body
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    search: Option<String>,
}

#[derive(Args)]
pub struct Chosen {
    #[command(flatten)]
    selection: Selection,
    /// All of them
    #[arg(long, conflicts_with_all = ["named", "group", "search"])]
    all: bool,
}

#[derive(Args)]
pub struct Replay {
    #[command(flatten)]
    chosen: Chosen,
    /// A new body, for the one message that --id or --key names
    #[arg(long, requires = "named")]
    body: Option<String>,
    /// The same from a file, or from standard input with `-`
    #[arg(long, value_name = "FILE", requires = "named", conflicts_with = "body")]
    body_file: Option<PathBuf>,
    /// Set a header on each; give it again for more
    #[arg(long, short = 'H', value_name = "NAME=VALUE", value_parser = pair)]
    header: Vec<(String, String)>,
    /// Remove a header from each
    #[arg(long, value_name = "NAME")]
    remove_header: Vec<String>,
}

impl Dead {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { selection, messages, paging } if messages || selection.is_narrowed() => {
                list(session, &selection, &paging).await
            }
            Self::List { selection, paging, .. } => list_groups(session, &selection, &paging).await,
            Self::Show { id, queue, body } => show(session, &id, queue.as_deref(), body).await,
            Self::Replay(replay) => replay.run(session).await,
            Self::Delete(chosen) => delete(session, &chosen).await,
            Self::Export { selection, file } => {
                transfer::export(session, &selection, file.as_deref()).await
            }
            Self::Import(import) => import.run(session).await,
        }
    }
}

/// The queue that is named, or else each that has dead letters.
async fn queues(session: &Session, named: Option<&str>) -> Result<Vec<String>> {
    let admin = session.admin().await?;
    let Some(queue) = named else {
        let listed = admin.overview().await?.queues;
        if let Some(gap) = listed.gap.as_ref().filter(|_| listed.items.is_empty()) {
            return Err(Exit::usage(format!("no queue can be searched unless it is named: {gap}")));
        }
        return Ok(crate::status::whole(listed)
            .into_iter()
            .filter(|queue| queue.counts.dead != Some(0))
            .map(|queue| queue.name)
            .collect());
    };
    if admin.counts(queue).await?.dead == Some(0) {
        session.note_doubt(queue).await?;
    }
    Ok(vec![queue.into()])
}

impl Selection {
    fn is_narrowed(&self) -> bool {
        !self.id.is_empty() || !self.key.is_empty() || self.group.is_some() || self.search.is_some()
    }

    async fn by_queue(&self, session: &Session) -> Result<ByQueue> {
        let admin = session.admin().await?;
        let narrow = |queue: String| {
            let mut letters = admin.dead(&queue);
            if !self.id.is_empty() {
                letters = letters.with_ids(&self.id);
            }
            if !self.key.is_empty() {
                letters = letters.with_keys(&self.key);
            }
            letters = self.group.iter().fold(letters, DeadLetters::in_group);
            (queue, self.search.iter().fold(letters, |letters, text| letters.containing(text)))
        };
        Ok(queues(session, self.queue.given()).await?.into_iter().map(narrow).collect())
    }
}

impl Chosen {
    async fn by_queue(&self, session: &Session) -> Result<ByQueue> {
        if !self.all && !self.selection.is_narrowed() {
            return Err(Exit::usage(
                "say which dead letters: --id, --group, --search or --all; a word with no option is taken for the queue",
            ));
        }
        self.selection.by_queue(session).await
    }

    /// Does something to each queue's, and reports how many that came to.
    async fn change(
        &self,
        session: &Session,
        chosen: &[(String, DeadLetters)],
        done: &str,
        action: impl AsyncFn(&DeadLetters) -> postrider::Result<u64>,
    ) -> Result<()> {
        let mut count = 0;
        for (queue, letters) in chosen {
            let earlier = if count > 0 {
                format!(", after {count} were {done} in other queues")
            } else {
                String::new()
            };
            count +=
                action(letters).await.with_context(|| format!("in the queue {queue}{earlier}"))?;
        }
        let reported = session
            .report(&json!({ done: count }), format!("{} {done}.", several(count, "dead letter")));
        if !self.all && count < (self.selection.id.len() + self.selection.key.len()).max(1) as u64 {
            return Err(Exit::not_found(if count == 0 {
                "no dead letter matches"
            } else {
                "some of those ids are no dead letter's"
            }));
        }
        reported
    }
}

impl Replay {
    async fn run(self, session: &Session) -> Result<()> {
        let mut edit = Edit::default();
        let from_file = self.body_file.map(|file| {
            Input::open(Some(&file))?.whole().with_context(|| format!("cannot read {file:?}"))
        });
        edit.body = from_file.transpose()?.or(self.body);
        edit.headers.extend(self.remove_header.into_iter().map(|name| (name, None)));
        edit.headers.extend(self.header.into_iter().map(|(name, value)| (name, Some(value))));
        let mut chosen = self.chosen.by_queue(session).await?;
        if let Some(body) = &edit.body {
            chosen = only_one(session, body, chosen).await?;
        }
        let replay =
            async |letters: &DeadLetters| letters.replay_edited(|letter| edit.apply(letter)).await;
        self.chosen.change(session, &chosen, "replayed", replay).await
    }
}

/// The old body is gone after the replay, so a slip in the new one, or in whose it is, must not get that far.
async fn only_one(session: &Session, body: &str, chosen: ByQueue) -> Result<ByQueue> {
    let (admin, mut found) = (session.admin().await?, Vec::new());
    for (queue, letters) in chosen {
        let page = letters.page(0, 10).await?;
        found.extend(page.iter().map(|letter| (queue.clone(), admin.describe(letter))));
    }
    let (queue, letter) = match &found[..] {
        [] => return Ok(Vec::new()),
        [only] => only,
        several => {
            let name = |(queue, letter): &(_, MessageInfo)| {
                format!("`--queue {queue} --key {}`", letter.key)
            };
            return Err(Exit::usage(format!(
                "a new body is for one message, and several match; pick one of {}",
                Vec::from_iter(several.iter().map(name)).join(", ")
            )));
        }
    };
    let is_text = |kind: &String| kind.starts_with("text/") || kind.contains("xml");
    if let Err(fault) = serde_json::from_str::<serde::de::IgnoredAny>(body)
        && !letter.properties.get("content_type").is_some_and(is_text)
    {
        return Err(Exit::usage(format!("the new body is not JSON: {fault}")));
    }
    Ok(vec![(queue.clone(), admin.dead(queue).with_keys([&letter.key]))])
}

async fn delete(session: &Session, chosen: &Chosen) -> Result<()> {
    let mut letters = chosen.by_queue(session).await?;
    if session.asks() {
        let (admin, mut found) = (session.admin().await?, Vec::new());
        for (queue, letters) in &mut letters {
            // What dies while the question is open is no part of it.
            let present = match admin.counts(queue).await?.dead {
                Some(present) => present,
                None => admin.dead(&**queue).groups().await?.letters,
            };
            *letters = letters.clone().among_oldest(present);
            let count = letters.groups().await?.letters;
            found.extend(
                (count > 0).then(|| format!("{} of {queue}", several(count, "dead letter"))),
            );
        }
        if found.is_empty() {
            return chosen.change(session, &[], "deleted", DeadLetters::delete).await;
        }
        session.confirm(format_args!("Delete {} for good", found.join(", ")))?;
    }
    chosen.change(session, &letters, "deleted", DeadLetters::delete).await
}

async fn list(session: &Session, selection: &Selection, paging: &Paging) -> Result<()> {
    let (admin, chosen, mut found) =
        (session.admin().await?, selection.by_queue(session).await?, Vec::new());
    let mut places = 0..;
    for (queue, letters) in &chosen {
        let keep = |letter| {
            if places.next() >= Some(paging.skip) && found.len() < paging.limit {
                found.push(Found { queue, message: admin.describe(&letter) });
            }
            if found.len() < paging.limit {
                std::ops::ControlFlow::Continue(())
            } else {
                std::ops::ControlFlow::Break(())
            }
        };
        letters.for_each(keep).await?;
    }
    messages::list(session, &found)
}

async fn list_groups(session: &Session, selection: &Selection, paging: &Paging) -> Result<()> {
    #[derive(Serialize)]
    struct Row {
        queue: String,
        #[serde(flatten)]
        group: Group,
    }
    let mut rows = Vec::new();
    for (queue, letters) in selection.by_queue(session).await? {
        rows.extend(
            letters
                .groups()
                .await?
                .groups
                .into_iter()
                .map(|group| Row { queue: queue.clone(), group }),
        );
    }
    rows.sort_by_key(|row| std::cmp::Reverse(row.group.count));
    let total = rows.len();
    let rows: Vec<_> = rows.into_iter().skip(paging.skip).take(paging.limit).collect();
    if rows.len() < total {
        output::note(format_args!(
            "note: these are {} of {total} groups; --limit shows more",
            rows.len()
        ));
    }
    let row = |Row { queue, group }| {
        let reason = group.reason.map(|reason| reason.to_string()).unwrap_or_default();
        [
            group.id,
            queue,
            group.count.to_string(),
            age(group.last_at),
            reason,
            group.handler.unwrap_or_default(),
            cut(&group.pattern, 80),
        ]
    };
    match session.json {
        true => output::json(&rows),
        false if rows.is_empty() => output::lines(["No dead letters."]),
        false => {
            output::table(
                ["GROUP", "QUEUE", ">COUNT", ">LAST", "REASON", "HANDLER", "ERROR"],
                rows.into_iter().map(row),
            )?;
            output::note(
                "`dead list --group GROUP` shows a group's letters, and `dead replay --group GROUP` sends them again.",
            );
            Ok(())
        }
    }
}

async fn show(session: &Session, id: &str, queue: Option<&str>, only_body: bool) -> Result<()> {
    let admin = session.admin().await?;
    for queue in queues(session, queue).await? {
        let mut page = admin.dead(&queue).with_ids([id]).page(0, 1).await?;
        if page.is_empty() {
            page = admin.dead(&queue).with_keys([id]).page(0, 1).await?;
        }
        let Some(letter) = page.pop() else { continue };
        let found = Found { queue: &queue, message: admin.describe(&letter) };
        return match (only_body, session.json) {
            (true, _) => output::content(messages::body(&found.message)),
            (false, true) => output::json(&found),
            (false, false) => messages::in_full(&found),
        };
    }
    Err(Exit::not_found(format!("no dead letter has the id {id:?}")))
}
