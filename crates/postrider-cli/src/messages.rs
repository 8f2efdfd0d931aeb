//! Shows messages.

use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use postrider::ErrorKind;
use postrider::admin::{MessageInfo, MessageState};
use serde::Serialize;

use crate::output::{self, age, cut, time};
use crate::session::{Queue, Session};

#[derive(Clone, Copy, ValueEnum)]
pub enum State {
    Ready,
    Delayed,
    Dead,
}

impl From<State> for MessageState {
    fn from(state: State) -> Self {
        [Self::Ready, Self::Delayed, Self::Dead][state as usize]
    }
}

/// A message, and where it was found.
#[derive(Serialize)]
pub struct Found<'a> {
    pub queue: &'a str,
    #[serde(flatten)]
    pub message: MessageInfo,
}

#[derive(Args)]
pub struct Paging {
    /// How many to show
    #[arg(long, short = 'n', default_value_t = 20)]
    pub limit: usize,
    /// How many to leave out first
    #[arg(long, default_value_t = 0)]
    pub skip: usize,
}

#[derive(Args)]
pub struct Peek {
    #[command(flatten)]
    queue: Queue,
    /// Which of its messages
    #[arg(long, value_enum, default_value = "ready", ignore_case = true)]
    state: State,
    #[command(flatten)]
    paging: Paging,
    /// Show each in full
    #[arg(long)]
    full: bool,
    /// On RabbitMQ, accept that ready messages are delivered and taken back
    #[arg(long)]
    redeliver: bool,
}

impl Peek {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (queue, admin) = (self.queue.required()?, session.admin().await?);
        let admin = if self.redeliver { admin.allow_redelivery() } else { admin };
        let page =
            admin.browse(queue, self.state.into(), self.paging.skip, self.paging.limit).await;
        let page = page.map_err(|error| match (error.kind(), self.state) {
            (ErrorKind::Unsupported, State::Ready) => {
                anyhow!("{error}; say --redeliver to look all the same")
            }
            _ => error.into(),
        })?;
        if page.is_empty() {
            session.note_doubt(queue).await?;
        }
        let found: Vec<_> = page
            .iter()
            .map(|envelope| Found { queue, message: admin.describe(envelope) })
            .collect();
        if self.full && !session.json {
            found.iter().try_for_each(in_full)
        } else {
            list(session, &found)
        }
    }
}

pub fn list(session: &Session, found: &[Found]) -> Result<()> {
    let row = |Found { message, .. }: &Found| {
        let name = message.name.as_deref().unwrap_or_default().into();
        let (since, text) = message
            .failure
            .as_ref()
            .map_or((message.enqueued_at, body(message)), |failure| (failure.at, &failure.error));
        [message.id.clone(), name, age(since), message.attempts.to_string(), cut(text, 80)]
    };
    let last = if found.iter().any(|one| one.message.failure.is_some()) { "ERROR" } else { "BODY" };
    match session.json {
        true => output::json(&found),
        false if found.is_empty() => output::lines(["No messages."]),
        false => output::table(["ID", "NAME", ">AGE", ">ATTEMPTS", last], found.iter().map(row)),
    }
}

pub fn in_full(Found { queue, message }: &Found) -> Result<()> {
    let mut facts = vec![
        ("id", message.id.clone()),
        ("key", message.key.clone()),
        ("queue", (*queue).into()),
        ("published", time(message.enqueued_at)),
    ];
    facts.extend(message.name.iter().map(|name| ("name", name.to_string())));
    facts.extend(message.exchange.iter().flat_map(|exchange| {
        [("exchange", exchange.to_string()), ("subject", message.subject.to_string())]
    }));
    facts.push(("attempts", message.attempts.to_string()));
    if let Some(failure) = &message.failure {
        facts.extend([("died", time(failure.at)), ("reason", failure.reason.to_string())]);
        facts.extend(failure.error.lines().map(|line| ("error", line.into())));
        facts.extend(failure.handler.clone().map(|handler| ("handler", handler)));
        facts.push(("worker", format!("{} on {}", failure.worker, failure.host)));
    }
    facts.extend(message.group.clone().map(|group| ("group", group)));
    facts.extend(message.properties.iter().map(|(name, value)| (*name, value.clone())));
    for (label, values) in [("header", &message.headers), ("column", &message.columns)] {
        facts.extend(values.iter().map(|(name, value)| (label, format!("{name}={value}"))));
    }
    output::lines(facts.into_iter().map(|(name, value)| format!("{name:17}{value}")))?;
    output::lines([""].into_iter().chain(body(message).lines()).chain([""]))
}

pub fn body(message: &MessageInfo) -> &str {
    [&message.body, &message.decoded, &message.body_base64]
        .into_iter()
        .find_map(Option::as_deref)
        .unwrap_or_default()
}
