//! Follows an exchange through a queue of its own, or a queue by looking again and again.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use postrider::admin::{Admin, MessageState};
use postrider::{Consumer, Delivery, Envelope, ErrorKind, RawMessage, Uuid};
use tokio::sync::mpsc;

use crate::exit::{Exit, stop_signal};
use crate::messages::{Found, State, body};
use crate::output::{self, cut, time};
use crate::session::{Queue, Session};

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// How many of a queue's last messages are compared with those of the look before.
const WINDOW: usize = 1000;

#[derive(Args)]
pub struct Tail {
    #[command(flatten)]
    queue: Queue,
    /// Which of the queue's messages. Those that a worker takes at once are never seen as ready.
    #[arg(long, value_enum, default_value = "ready", ignore_case = true)]
    state: State,
    /// Show every message that this exchange gives to a queue. It makes a queue of its own while it runs.
    #[arg(long, conflicts_with_all = ["name", "queue", "state"])]
    exchange: Option<String>,
    /// Only the exchange's messages whose subject matches this pattern
    #[arg(long, default_value = "#", requires = "exchange")]
    pattern: String,
    /// End after this many messages
    #[arg(long, short = 'n')]
    limit: Option<u64>,
}

impl Tail {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (admin, (sender, arrivals)) = (session.admin().await?, mpsc::channel(256));
        let Some(exchange) = &self.exchange else {
            let queue =
                self.queue.given().ok_or_else(|| Exit::usage("name a queue, or an --exchange"))?;
            return tokio::select! {
                failed = watch(&admin, queue, self.state.into(), sender) => failed,
                ended = self.print(session, queue, arrivals) => ended,
            };
        };
        postrider_syntax::subject::check("pattern", &self.pattern).map_err(Exit::usage)?;
        // With a wider pattern, a publish that reaches no real queue would seem to succeed.
        let bound = crate::status::whole(admin.bindings().await?)
            .into_iter()
            .filter(|bound| bound.exchange == *exchange);
        let patterns: BTreeSet<_> = bound.map(|bound| bound.pattern).collect();
        if patterns.is_empty() {
            return Err(Exit::not_found(format!(
                "no queue is bound to the exchange `{exchange}`; `postrider bindings` lists those that are"
            )));
        }
        let queue = format!("postrider-tail.{}", Uuid::now_v7());
        let consumer = patterns.iter().fold(Consumer::new().queue(&queue), |consumer, pattern| {
            consumer.bind(exchange, pattern)
        });
        let pass_on = move |_: RawMessage, delivery: Delivery| async move {
            drop(sender.send(delivery.envelope().clone()).await)
        };
        let stop = stop_signal()?;
        let worker = session
            .bus()
            .await?
            .worker("postrider-tail")
            .consumer(consumer.concurrency(1).handle("show", pass_on))
            .start()
            .await?;
        output::note(format_args!("Following the exchange {exchange}."));
        let shown = tokio::select! {
            shown = self.print(session, &queue, arrivals) => shown,
            () = stop => Ok(()),
        };
        let removing = async {
            for pattern in &patterns {
                admin.unbind(&queue, exchange, pattern).await?;
            }
            worker.shutdown().await?;
            admin.delete_queue(&queue).await
        };
        removing
            .await
            .map_err(|error| {
                anyhow!("its queue is left, so run `postrider purge --remove {queue}`: {error}")
            })
            .and(shown)
    }

    async fn print(
        &self,
        session: &Session,
        queue: &str,
        mut arrivals: mpsc::Receiver<Envelope>,
    ) -> Result<()> {
        let (admin, mut left) = (session.admin().await?, self.limit.unwrap_or(u64::MAX));
        while left > 0
            && let Some(envelope) = arrivals.recv().await
        {
            if !postrider_syntax::subject::matches(&self.pattern, &envelope.route.subject) {
                continue;
            }
            let message = admin.describe(&envelope);
            let error = message.failure.as_ref().map(|failure| cut(&failure.error, 200));
            let parts = [
                Some(&*time(message.enqueued_at)),
                Some(&message.id),
                message.name.as_deref(),
                Some(&message.subject),
                error.as_deref(),
                Some(&cut(body(&message), 400)),
            ]
            .into_iter()
            .flatten()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("  ");
            session.report(&Found { queue, message }, parts)?;
            left -= 1;
        }
        Ok(())
    }
}

/// It ends only by failing.
async fn watch(
    admin: &Admin,
    queue: &str,
    state: MessageState,
    sender: mpsc::Sender<Envelope>,
) -> Result<()> {
    let identity = |envelope: &Envelope| {
        (envelope.message_id().to_owned(), envelope.enqueued_at, envelope.attempts())
    };
    let mut known: Option<HashSet<_>> = None;
    loop {
        let count = admin.counts(queue).await?.of(state).unwrap_or(0) as usize;
        let last = admin
            .browse(queue, state, count.saturating_sub(WINDOW), WINDOW * 2)
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::Unsupported => anyhow!(
                    "{error}; follow its --exchange, or its dead letters with `--state dead`"
                ),
                _ => error.into(),
            })?;
        let Some(before) = known.replace(last.iter().map(identity).collect()) else {
            output::note(format_args!("Following the queue {queue}."));
            continue;
        };
        // As the queue shrinks, older messages come into the window, in front of those that were seen.
        let first_seen =
            last.iter().position(|one| before.contains(&identity(one))).filter(|_| count > WINDOW);
        for envelope in last
            .into_iter()
            .skip(first_seen.unwrap_or(0))
            .filter(|one| !before.contains(&identity(one)))
        {
            sender.send(envelope).await?;
        }
        // A long queue costs the server more to look at.
        tokio::time::sleep(LOOK_EVERY * (1 + count / 2000).min(40) as u32).await;
    }
}
