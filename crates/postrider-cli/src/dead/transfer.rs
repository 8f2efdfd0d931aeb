//! Moves dead letters to files and back.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use clap::Args;
use postrider::{Bus, Envelope, Failure, PoisonToDirectory, limits};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Selection;
use crate::input::Input;
use crate::messages::Found;
use crate::output::{self, several};
use crate::session::Session;

const VERSION: u32 = 1;

/// JSON takes up to six bytes for one of a body.
const LINE_BYTES: usize = limits::BODY_BYTES * 8;

#[derive(Serialize)]
struct Written<'a> {
    version: u32,
    #[serde(flatten)]
    letter: Found<'a>,
    /// All but the body, in its exact form.
    envelope: String,
}

/// The rest of a line is for people.
#[derive(Deserialize)]
struct Read {
    queue: String,
    envelope: String,
    body: Option<String>,
    body_base64: Option<String>,
}

pub async fn export(session: &Session, selection: &Selection, path: Option<&Path>) -> Result<()> {
    let (admin, chosen) = (session.admin().await?, selection.by_queue(session).await?);
    let file = path
        .map(|path| create_private(path).with_context(|| format!("cannot create {path:?}")))
        .transpose()?;
    let sink: Box<dyn Write + Send> =
        file.as_ref().map_or(Box::new(io::stdout()), |file| Box::new(file));
    let (mut out, mut count, mut written) = (BufWriter::new(sink), 0, Ok(()));
    for (queue, letters) in &chosen {
        let write = |mut letter: Envelope| {
            let mut message = admin.describe(&letter);
            (letter.body, message.decoded) = Default::default();
            let line = Written {
                version: VERSION,
                letter: Found { queue, message },
                envelope: BASE64_STANDARD.encode(letter.to_bytes()),
            };
            written = output::to_json(&line).and_then(|line| Ok(writeln!(out, "{line}")?));
            count += 1;
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        letters.for_each(write).await?;
        std::mem::replace(&mut written, Ok(()))?;
    }
    out.flush()?;
    let Some(file) = &file else { return Ok(()) };
    // The next step may be to delete them.
    file.sync_all()?;
    session.report(
        &json!({ "exported": count }),
        format!("{} exported.", several(count, "dead letter")),
    )
}

fn create_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

#[derive(Args)]
pub struct Import {
    /// An export, `-` for standard input, a poison folder, or one message's folder in it
    path: PathBuf,
    /// Put them in this queue, and not each in its own
    #[arg(long, short)]
    queue: Option<String>,
    /// Make them ready at once, and not dead letters
    #[arg(long)]
    replay: bool,
}

/// Where a letter was read, its queue, and the letter.
type Entry = (String, Result<(String, Envelope)>);

impl Import {
    /// A letter that cannot be read is reported, and the others are imported.
    pub async fn run(self, session: &Session) -> Result<()> {
        let entries = if self.path.is_dir() {
            folders(&self.path)?
        } else {
            lines(Input::open(Some(&self.path))?)
        };
        // A letter may have died of its size, or come from a bus with a higher limit.
        let bus = &session.creating_bus().await?.clone().max_body_bytes(LINE_BYTES);
        let mut entries = entries.peekable();
        let (mut imported, mut bad, mut stored) = (0, 0, Ok(()));
        while stored.is_ok()
            && let Some((place, first)) = entries.next()
        {
            let Ok((queue, letter)) =
                first.inspect_err(|error| output::note(format_args!("{place}: {error:#}")))
            else {
                bad += 1;
                continue;
            };
            let (mut bytes, mut letters) = (letter.size(), vec![letter]);
            let fits = |(_, next): &Entry| next.as_ref().is_ok_and(|(same, _)| *same == queue);
            while bytes < 1 << 20
                && let Some((_, Ok((_, letter)))) = entries.next_if(fits)
            {
                bytes += letter.size();
                letters.push(letter);
            }
            let count = letters.len() as u64;
            stored = self
                .store(bus, self.queue.as_ref().unwrap_or(&queue), &letters)
                .await
                .map_err(|error| {
                    let fate =
                        if error.is_outcome_unknown() { "some may have been" } else { "none was" };
                    anyhow!(error).context(format!(
                        "of the {count} letters from {place} on, {fate} imported, and no later one"
                    ))
                });
            imported += if stored.is_ok() { count } else { 0 };
        }
        let done = if self.replay { "imported and made ready" } else { "imported" };
        let reported = session.report(
            &json!({ "imported": imported, "unreadable": bad }),
            format!("{} {done}.", several(imported, "dead letter")),
        );
        stored?;
        ensure!(bad == 0, "{} could not be read", several(bad, "other"));
        reported
    }

    async fn store(&self, bus: &Bus, queue: &str, letters: &[Envelope]) -> postrider::Result<()> {
        if !self.replay {
            return bus.admin().add_dead_letters(queue, letters).await;
        }
        let results = futures_util::future::join_all(
            letters.iter().map(|letter| bus.republish(queue, letter)),
        )
        .await;
        let is_partial = results.iter().any(Result::is_ok);
        results.into_iter().find_map(Result::err).map_or(Ok(()), |error| {
            Err(if is_partial { error.with_unknown_outcome() } else { error })
        })
    }
}

fn lines(mut input: Input) -> Box<dyn Iterator<Item = Entry>> {
    let mut has_failed = false;
    Box::new(std::iter::from_fn(move || {
        loop {
            let read = if has_failed { None } else { input.line(LINE_BYTES).transpose() };
            let entry = match read? {
                Ok(Ok(line)) if line.trim_ascii().is_empty() => continue,
                Ok(line) => line.map_err(|cause| anyhow!(cause)).and_then(|line| read_line(&line)),
                Err(error) => {
                    has_failed = true;
                    Err(anyhow!(error).context("cannot read on"))
                }
            };
            return Some((format!("line {}", input.number), entry));
        }
    }))
}

fn read_line(line: &[u8]) -> Result<(String, Envelope)> {
    let line: serde_json::Value = serde_json::from_slice(line).context("it is not JSON")?;
    match line["version"].as_u64() {
        Some(version) if version == u64::from(VERSION) => {}
        Some(version) => bail!("its format is version {version}, and this build reads {VERSION}"),
        None => bail!("it is not from `dead export`; `postrider publish` takes plain messages"),
    }
    let read: Read = serde_json::from_value(line)?;
    let mut letter = Envelope::from_bytes(BASE64_STANDARD.decode(read.envelope)?.into())?;
    letter.body = match (read.body, read.body_base64) {
        (Some(text), _) => text.into(),
        (None, Some(encoded)) => BASE64_STANDARD.decode(encoded)?.into(),
        (None, None) => bail!("it has no body"),
    };
    Ok((read.queue, letter))
}

fn folders(path: &Path) -> Result<Box<dyn Iterator<Item = Entry>>> {
    let mut folders = vec![path.to_owned()];
    if !path.join("envelope").is_file() {
        let inside =
            fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        folders = inside.with_context(|| format!("cannot read {path:?}"))?;
        folders.retain(|folder| folder.is_dir());
        folders.sort();
    }
    Ok(Box::new(
        folders.into_iter().map(|folder| (folder.display().to_string(), read_folder(&folder))),
    ))
}

/// A poison message never became a dead letter, so it is given the failure that one would have.
fn read_folder(folder: &Path) -> Result<(String, Envelope)> {
    let poison = PoisonToDirectory::read(folder)?;
    let (mut letter, at) = (poison.envelope, postrider::UnixMillis::now());
    let mut failure = Failure::new(poison.reason, poison.cause, at);
    (failure.worker, failure.host) = ("postrider dead import".into(), "unknown".into());
    letter.history.get_or_insert_default().failure = Some(failure);
    Ok((poison.queue, letter))
}
