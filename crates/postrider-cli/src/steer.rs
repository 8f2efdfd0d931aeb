//! The commands that change a queue or the schema.

use anyhow::Result;
use clap::Args;
use postrider::admin::MessageState;
use serde_json::json;

use crate::exit::Exit;
use crate::messages::State;
use crate::output::{self, several};
use crate::session::{Queue, Session};

#[derive(Args)]
pub struct Pause {
    #[command(flatten)]
    queue: Queue,
    /// Also if the queue has no messages and no worker yet
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub struct Purge {
    #[command(flatten)]
    queue: Queue,
    /// Which of its messages; give it again for more
    #[arg(long, value_enum, default_value = "ready", ignore_case = true, value_delimiter = ',')]
    state: Vec<State>,
    /// Remove the whole queue, with its bindings and dead letters
    #[arg(long, conflicts_with = "state")]
    remove: bool,
}

#[derive(Args)]
pub struct Unbind {
    #[command(flatten)]
    queue: Queue,
    /// The exchange
    #[arg(long)]
    exchange: String,
    /// The pattern, as `postrider bindings` shows it
    #[arg(long)]
    pattern: String,
}

#[derive(Args)]
pub struct Migrate {
    /// Only print the SQL, for a database that has this version of the schema (0 if none)
    #[arg(long, value_name = "VERSION", num_args = 0..=1, default_missing_value = "0")]
    print: Option<usize>,
}

impl Pause {
    pub async fn run(self, session: &Session) -> Result<()> {
        let queue = self.queue.required()?;
        if !self.force
            && let Some(doubt) = session.doubt(queue).await?
        {
            return Err(Exit::not_found(format!("{doubt} (--force pauses it all the same)")));
        }
        session.admin().await?.pause(queue).await?;
        session.report(
            &json!({ "queue": queue, "paused": true }),
            format!("Paused {queue}. Its workers stop fetching within two seconds."),
        )
    }
}

pub async fn resume(session: &Session, queue: &str) -> Result<()> {
    if let Some(doubt) = session.doubt(queue).await? {
        return Err(Exit::not_found(doubt));
    }
    session.admin().await?.resume(queue).await?;
    session.report(&json!({ "queue": queue, "paused": false }), format!("Resumed {queue}."))
}

impl Purge {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (queue, admin) = (self.queue.required()?, session.admin().await?);
        let counts = admin.counts(queue).await?;
        if self.remove {
            let [ready, delayed, dead] =
                [Some(counts.ready), counts.delayed, counts.dead].map(output::count);
            session.confirm(format_args!(
                "Remove the queue {queue} and all that it holds (now: ready {ready}, delayed {delayed}, dead {dead})"
            ))?;
            admin.delete_queue(queue).await?;
            return session
                .report(&json!({ "queue": queue, "removed": true }), format!("Removed {queue}."));
        }
        let states: Vec<MessageState> = self.state.into_iter().map(Into::into).collect();
        let names = states.iter().map(|state| format!("{state:?}").to_lowercase());
        let numbers = states.iter().map(|state| output::count(counts.of(*state)));
        let [names, numbers] =
            [Vec::from_iter(names), Vec::from_iter(numbers)].map(|all| all.join(" and "));
        if states.iter().all(|state| counts.of(*state) == Some(0)) {
            session.note_doubt(queue).await?;
            return session
                .report(&json!({ "queue": queue, "purged": 0 }), "There is nothing to purge.");
        }
        session.confirm(format_args!("Delete all {names} messages of {queue} (now: {numbers})"))?;
        let mut purged = 0;
        for state in states {
            let step = admin.purge(queue, state).await;
            purged += step.map_err(|error| {
                if purged > 0 {
                    error.context(format_args!("stopped after {purged} were deleted"))
                } else {
                    error
                }
            })?;
        }
        session.report(
            &json!({ "queue": queue, "purged": purged }),
            format!("Purged {} from {queue}.", several(purged, "message")),
        )
    }
}

impl Unbind {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (queue, admin, exchange) =
            (self.queue.required()?, session.admin().await?, &self.exchange);
        let (pattern, listed) =
            (postrider_syntax::subject::normalize(&self.pattern), admin.bindings().await?);
        let is_listed = listed.items.iter().any(|bound| {
            (&*bound.queue, &bound.exchange, &bound.pattern) == (queue, exchange, &pattern)
        });
        if !is_listed && listed.gap.is_none() {
            return Err(Exit::not_found(
                "there is no such binding; `postrider bindings` lists them",
            ));
        }
        session.confirm(format_args!("Have {queue} get no more of {pattern:?} from {exchange}"))?;
        admin.unbind(queue, exchange, &pattern).await?;
        session.report(
            &json!({ "queue": queue, "exchange": exchange, "pattern": pattern }),
            format!("Unbound {queue}."),
        )
    }
}

impl Migrate {
    pub async fn run(self, session: &Session) -> Result<()> {
        if let Some(version) = self.print {
            let sql = postrider::sql::migrations(&session.url()?, version)?;
            return if session.json {
                output::json(&json!({ "sql": sql }))
            } else {
                output::lines(sql.lines())
            };
        }
        let has_tables = session.creating_bus().await?.transport().transactions().is_some();
        let sentence = if has_tables {
            "The tables are up to date."
        } else {
            "This transport has no tables, so there is nothing to migrate."
        };
        session.report(&json!({ "up_to_date": true }), sentence)
    }
}
