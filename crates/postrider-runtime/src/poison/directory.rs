use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use postrider_core::{BoxError, DeadReason, Envelope, Error, Result, UnixMillis};
use serde::{Deserialize, Serialize};

use super::{Poison, PoisonAction, PoisonHandler};

const VERSION: u32 = 1;
const BODY: &str = "body";
const ENVELOPE: &str = "envelope";
const SUMMARY: &str = "message.json";

/// Moves each poison message to a folder of its own, and then has it removed from the server.
///
/// The folder holds `body`, byte for byte; `message.json`, with the ids, headers and cause for
/// people to read; and `envelope`, with all but the body in its exact form. They are synced before
/// the message is removed, and only their owner can read them. If they cannot be written, the
/// message is dead-lettered.
#[derive(Clone, Debug)]
pub struct PoisonToDirectory {
    directory: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Summary {
    version: u32,
    queue: String,
    reason: DeadReason,
    cause: String,
    name: Option<String>,
    message_id: String,
    correlation_id: Option<String>,
    route: String,
    headers: BTreeMap<String, String>,
}

impl PoisonToDirectory {
    /// Keeps the folders in `directory`, which is created when it is first needed.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into() }
    }

    /// Reads one message's folder, whose `body` may have been repaired. [`Bus::republish`] sends
    /// the result again.
    ///
    /// [`Bus::republish`]: crate::Bus::republish
    pub fn read(folder: impl AsRef<Path>) -> Result<Poison> {
        let folder = folder.as_ref();
        read(folder).map_err(|cause| {
            Error::invalid(format!("cannot read the poison message in {folder:?}: {cause}"))
        })
    }

    fn write(&self, poison: &Poison) -> io::Result<PathBuf> {
        create_synced(&self.directory)?;
        let folder = self.claim_folder(poison.message_id())?;
        let written = fill(&folder, poison).and_then(|()| sync_folder(&self.directory));
        // The message stays on the server, so half of it here would only mislead.
        written.inspect_err(|_| drop(fs::remove_dir_all(&folder))).map(|()| folder)
    }

    /// The id comes from outside, so the name has only its harmless characters. The time in front
    /// keeps it from being a reserved name, and creating the folder fails if it is taken.
    fn claim_folder(&self, id: &str) -> io::Result<PathBuf> {
        let harmless = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let name = format!(
            "{}-{}",
            UnixMillis::now().0,
            id.chars().take(64).map(harmless).collect::<String>()
        );
        let mut folder = self.directory.join(&name);
        loop {
            match private_folders().create(&folder) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    folder = self.directory.join(format!("{name}-{:08x}", fastrand::u32(..)));
                }
                created => return created.map(|()| folder),
            }
        }
    }
}

impl PoisonHandler for PoisonToDirectory {
    async fn handle(&self, poison: Poison) -> Result<PoisonAction, BoxError> {
        let (this, directory) = (self.clone(), &self.directory);
        let written = tokio::task::spawn_blocking(move || this.write(&poison)).await?;
        let folder = written.map_err(|error| format!("cannot write to {directory:?}: {error}"))?;
        tracing::info!(?folder, "poison message written");
        Ok(PoisonAction::Remove)
    }
}

/// The summary goes last, so a folder that has one is whole.
fn fill(folder: &Path, Poison { queue, reason, cause, envelope }: &Poison) -> io::Result<()> {
    let summary = Summary {
        version: VERSION,
        queue: queue.clone(),
        reason: *reason,
        cause: cause.clone(),
        name: envelope.name.as_deref().map(String::from),
        message_id: envelope.message_id().into(),
        correlation_id: envelope.properties.correlation_id.as_deref().map(String::from),
        route: envelope.route.to_string(),
        headers: envelope
            .headers
            .iter()
            .map(|(name, value)| (name.into(), value.describe()))
            .collect(),
    };
    let mut rest = envelope.clone();
    let body = std::mem::take(&mut rest.body);
    for (name, content) in [
        (BODY, &body[..]),
        (ENVELOPE, &rest.to_bytes()),
        (SUMMARY, &serde_json::to_vec_pretty(&summary)?),
    ] {
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.write(true).create_new(true).open(folder.join(name))?;
        file.write_all(content)?;
        file.sync_all()?;
    }
    sync_folder(folder)
}

fn read(folder: &Path) -> Result<Poison, BoxError> {
    let file = |name| fs::read(folder.join(name)).map_err(|error| format!("{name}: {error}"));
    let summary = file(SUMMARY)?;
    let summary = summary.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&summary);
    let summary: serde_json::Value =
        serde_json::from_slice(summary).map_err(|e| format!("{SUMMARY}: {e}"))?;
    if summary["version"] != VERSION {
        return Err(format!(
            "its format is version {}, and this build reads {VERSION}",
            summary["version"]
        )
        .into());
    }
    let Summary { queue, reason, cause, .. } = serde_json::from_value(summary)?;
    let mut envelope = Envelope::from_bytes(file(ENVELOPE)?.into())?;
    envelope.body = file(BODY)?.into();
    Ok(Poison { queue, reason, cause, envelope })
}

/// A new folder is durable only once the folder that lists it is synced.
fn create_synced(directory: &Path) -> io::Result<()> {
    let directory = std::path::absolute(directory)?;
    let missing = directory.ancestors().take_while(|folder| !folder.exists()).count();
    private_folders().recursive(true).create(&directory)?;
    directory.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

fn private_folders() -> DirBuilder {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
}

/// Only Unix can open a folder to sync it.
fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}
