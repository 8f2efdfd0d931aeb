//! Publishes a message for each line. One thread reads and checks while the last batch is on its way.

mod column;
mod line;
mod tally;

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use postrider::{Bus, PublishAll};
use tokio::sync::mpsc;

use self::column::Column;
use self::line::{Line, Shape};
use self::tally::Tally;
use crate::exit::{Exit, stop_signal};
use crate::input::Input;
use crate::output;
use crate::session::{Session, pair};

const BATCH_LINES: usize = 2048;
const BATCH_BYTES: usize = 4 << 20;

#[derive(Args)]
#[command(group = clap::ArgGroup::new("destination").required(true))]
pub struct Publish {
    /// The queue, which is created if need be
    #[arg(long, short, group = "destination")]
    queue: Option<String>,
    /// The exchange
    #[arg(long, group = "destination")]
    exchange: Option<String>,
    /// The subject on that exchange
    #[arg(long, conflicts_with = "queue")]
    subject: Option<String>,
    /// Let a message that matches no binding be dropped
    #[arg(long, conflicts_with = "queue")]
    allow_unrouted: bool,
    /// The file, with one JSON value a line [default: standard input]
    #[arg(long, short)]
    file: Option<PathBuf>,
    /// The messages' name. Without one, they go to their queue's only type.
    #[arg(long, visible_alias = "type")]
    name: Option<String>,
    /// A header for each message; give it again for more
    #[arg(long, short = 'H', value_name = "NAME=VALUE", value_parser = pair)]
    header: Vec<(String, String)>,
    /// A dequeue column, with this value or else that of the line's field NAME. TYPE is integer, float,
    /// bool, text, uuid, date, time or timestamp; without it, the value tells which of the first four.
    #[arg(long, value_name = "NAME[:TYPE][=VALUE]")]
    column: Vec<Column>,
    /// Hold the messages back for so long, such as 30s or 2h
    #[arg(long, value_parser = postrider_syntax::time::duration)]
    delay: Option<Duration>,
    /// From 0 to 9, higher first
    #[arg(long, value_parser = clap::value_parser!(u8).range(0..=9))]
    priority: Option<u8>,
    /// The lines are plain text, and not JSON
    #[arg(long)]
    text: bool,
    /// Go on after a bad line, where it would stop
    #[arg(long)]
    skip_bad: bool,
    /// Leave out the lines before this one, to go on after a stop
    #[arg(long, value_name = "NUMBER", default_value_t = 1)]
    from_line: u64,
}

/// Good lines, and perhaps the bad one that follows them.
#[derive(Default)]
struct Batch {
    numbers: Vec<u64>,
    publish: Option<PublishAll>,
    bad: Option<(u64, String)>,
}

impl Publish {
    pub async fn run(self, session: &Session) -> Result<()> {
        let input = Input::open(self.file.as_deref())?;
        self.check_names().map_err(Exit::usage)?;
        let bus = session.creating_bus().await?.clone();
        let can = bus.transport().capabilities();
        can.require("columns", !self.column.is_empty(), can.columns)?;

        if let Some(queue) = &self.queue
            && let Ok(Ok(workers)) =
                tokio::time::timeout(Duration::from_secs(1), bus.admin().workers()).await
        {
            let read = Vec::from_iter(
                workers.iter().flat_map(|worker| &worker.consumers).map(|it| &*it.queue),
            );
            if !read.is_empty() && !read.contains(&&**queue) {
                output::note(format_args!(
                    "note: no live worker reads `{queue}`; `postrider workers` lists what they do"
                ));
            }
        }

        let (progress, skips_bad, mut stop) =
            (input.progress.clone(), self.skip_bad, pin!(stop_signal()?));
        let (mut tally, (sender, mut batches)) = (Tally::new(self.from_line), mpsc::channel(1));
        // A read from a terminal cannot be cancelled, so the exit must not wait for this thread.
        std::thread::spawn(move || self.read(input, &bus, &sender));
        loop {
            let batch = tokio::select! {
                biased;
                () = &mut stop => break tally.stop("it was interrupted".into()),
                batch = batches.recv() => batch,
            };
            let Batch { numbers, publish, bad } = match batch {
                None => break,
                Some(Err(error)) => break tally.stop(format!("cannot read on: {error}")),
                Some(Ok(batch)) => batch,
            };
            if let Some(publish) = publish {
                tally.note_sent(&numbers, publish.await.err());
                progress.set_message(output::several(tally.published, "message"));
            }
            match bad.filter(|_| !tally.has_stopped()) {
                Some((number, cause)) if skips_bad => {
                    progress.suspend(|| output::note(format_args!("line {number}: {cause}")));
                    tally.note_skipped(number);
                }
                Some((number, cause)) => tally.stop_at(number, format!("line {number}: {cause}")),
                None => {}
            }
            if tally.has_stopped() {
                break;
            }
        }
        progress.finish_and_clear();
        // A closed pipe must not hide a failure.
        let reported = session.report(&tally, &tally);
        match tally.failure() {
            Some(cause) => bail!(cause),
            None => reported,
        }
    }

    /// What is wrong for every line is found before anything is created.
    fn check_names(&self) -> Result<(), String> {
        use postrider_syntax::name;
        self.queue.iter().try_for_each(|queue| name::check_queue(queue))?;
        self.exchange.iter().try_for_each(|exchange| name::check_exchange(exchange))?;
        self.name.iter().try_for_each(|message| name::check_label("message", message))?;
        self.header.iter().try_for_each(|(header, _)| name::check_header(header))
    }

    fn read(self, mut input: Input, bus: &Bus, sender: &mpsc::Sender<std::io::Result<Batch>>) {
        let shape = Shape::new(self.name.clone(), &self.header, self.column.clone(), self.text);
        let (mut batch, mut lines, mut bytes) = (Batch::default(), Vec::new(), 0);
        loop {
            let read = input.line(postrider::limits::BODY_BYTES);
            let is_last = !matches!(read, Ok(Some(_)));
            let is_wanted = |line: &Result<Vec<u8>, _>| {
                input.number >= self.from_line
                    && !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty())
            };
            let (line, failure) =
                read.map_or_else(|error| (None, Some(error)), |line| (line, None));
            match line.filter(is_wanted).map(|line| shape.make(line?)) {
                Some(Ok(line)) => {
                    bytes += line.size();
                    lines.push(line);
                    batch.numbers.push(input.number);
                }
                Some(Err(cause)) => batch.bad = Some((input.number, cause)),
                None => {}
            }
            let is_full = lines.len() >= BATCH_LINES || bytes >= BATCH_BYTES;
            if is_last || is_full || batch.bad.is_some() || input.is_drained() {
                batch.publish = (!lines.is_empty()).then(|| self.address(bus, &lines));
                (bytes, _) = (0, lines.clear());
                let sent = [Ok(std::mem::take(&mut batch))]
                    .into_iter()
                    .chain(failure.map(Err))
                    .try_for_each(|one| sender.blocking_send(one).map_err(drop));
                if is_last || sent.is_err() {
                    return;
                }
            }
        }
    }

    fn address(&self, bus: &Bus, lines: &[Line]) -> PublishAll {
        let mut publish = bus.publish_all(lines).delay(self.delay.unwrap_or_default());
        publish = self.queue.iter().fold(publish, PublishAll::to_queue);
        publish = self.exchange.iter().fold(publish, PublishAll::to_exchange);
        publish = self.subject.iter().fold(publish, PublishAll::subject);
        publish = if self.allow_unrouted { publish.allow_unrouted() } else { publish };
        self.priority.into_iter().fold(publish, PublishAll::priority)
    }
}
