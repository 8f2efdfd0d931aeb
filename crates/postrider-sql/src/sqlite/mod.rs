//! SQLite: one connection that writes, and one that reads and watches for commits.

mod syntax;

use std::fs::{File, OpenOptions, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use postrider_core::transport::{Address, Transport, in_background};
use postrider_core::{Error, ErrorKind, Result};
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{ConnectOptions, Connection as _, SqliteConnection};
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};
use tokio::time::{Instant, sleep, timeout_at};

pub use self::syntax::SYNTAX;
use self::syntax::{convert, is_locked};
use crate::dialect::{Access, Dialect, Row, Syntax};
use crate::migrate;
use crate::query::Tables;
use crate::rows::Insertion;
use crate::transport::SqlTransport;

/// How long a transaction waits for other writers before it fails, to be tried again.
const LOCK_WAIT: Duration = Duration::from_secs(5);

const TURN_WAIT: Duration = Duration::from_millis(250);

/// Other processes' commits are looked for this often: more so just after the last one.
const POLL_BUSY: Duration = Duration::from_millis(1);
const POLL_IDLE: Duration = Duration::from_millis(50);

type Slot = Arc<Mutex<Option<SqliteConnection>>>;

/// The use of one of the two connections.
pub struct Held(OwnedMappedMutexGuard<Option<SqliteConnection>, SqliteConnection>, Holding);

#[derive(PartialEq)]
enum Holding {
    Nothing,
    Transaction,
}

/// Opens the SQLite file that a `sqlite://` URL names, creating it and its tables if need be.
pub async fn connect_sqlite(mut address: Address) -> Result<impl Transport> {
    let tables = Tables::read(&mut address, &SYNTAX)?;
    address.finish()?;
    let path = Address::decode(address.location())?;
    let opening = in_background(async move { Ok((Sqlite::open(&path, &tables).await?, tables)) });
    let (database, tables) = opening.await?;
    SqlTransport::open(database, tables).await
}

pub struct Sqlite {
    path: PathBuf,
    identity: Option<u64>,
    writer: Slot,
    reader: Slot,
    /// Whoever has locked this file is the next to write. SQLite's own lock has no line, so a busy
    /// process would keep it for ever, while the others' leases ran out.
    turnstile: File,
    is_jammed: AtomicBool,
    /// The last `data_version` that was seen, and when it changed.
    last_change: parking_lot::Mutex<(i64, Instant)>,
}

impl Sqlite {
    async fn open(path: &str, tables: &Tables) -> Result<Self> {
        if path.is_empty() || path == ":memory:" {
            let cause = "a SQLite URL names a file, as `sqlite://bus.db` does; for a bus that \
                keeps nothing, use `memory://`";
            return Err(Error::invalid(cause));
        }
        let opening = async {
            if !tables.may_create {
                check_is_a_bus(path, tables).await?;
            }
            Self::open_file(path).await
        };
        opening.await.map_err(|error| error.context(format!("cannot open {path:?}")))
    }

    async fn open_file(path: &str) -> Result<Self> {
        let writer = connect(path, Duration::ZERO).await.map_err(|error| explain(path, error))?;
        let mut held = hold(&writer).await?;
        for pragma in [
            // Each page costs two writes to the log. A file that exists keeps its size.
            "PRAGMA page_size = 8192",
            "PRAGMA synchronous = FULL",
            // Without it, macOS does not flush the drive's cache.
            "PRAGMA fullfsync = ON",
            "PRAGMA journal_size_limit = 67108864",
            "PRAGMA cache_size = -8192",
            "PRAGMA temp_store = MEMORY",
        ] {
            when_unlocked(&mut held, pragma, Instant::now() + LOCK_WAIT).await?;
        }
        let modes =
            when_unlocked(&mut held, "PRAGMA journal_mode = WAL", Instant::now() + LOCK_WAIT);
        if modes.await?.first().map(|row| row.text(0)).transpose()? != Some("wal") {
            let cause = "its file system does not support SQLite's write-ahead log";
            return Err(Error::new(ErrorKind::Refused, cause));
        }
        drop(held);
        let turnstile = open_for_writing(&format!("{path}-turn"))?;
        let last_change = (0, Instant::now()).into();
        let (reader, is_jammed) = (connect(path, LOCK_WAIT).await?, AtomicBool::new(false));
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        Ok(Self {
            identity: identity(&path),
            path,
            writer,
            reader,
            turnstile,
            is_jammed,
            last_change,
        })
    }

    /// A process that was stopped while it waited keeps the turnstile, and is then passed by.
    async fn take_turn(&self) {
        let patience =
            if self.is_jammed.load(Ordering::Relaxed) { Duration::ZERO } else { TURN_WAIT };
        let deadline = Instant::now() + patience;
        loop {
            let is_taken = matches!(self.turnstile.try_lock(), Err(TryLockError::WouldBlock));
            if !is_taken || Instant::now() >= deadline {
                return self.is_jammed.store(is_taken, Ordering::Relaxed);
            }
            sleep(POLL_BUSY).await;
        }
    }

    /// The turnstile serves fairness alone, so nothing is at risk if this fails.
    fn end_turn(&self) {
        let _ = self.turnstile.unlock();
    }
}

#[async_trait]
impl Dialect for Sqlite {
    const SYNTAX: &Syntax = &SYNTAX;
    type Connection = SqliteConnection;
    type Held = Held;

    async fn begin(&self, access: Access) -> Result<Held> {
        if access == Access::Read {
            return hold(&self.reader).await;
        }
        let deadline = Instant::now() + LOCK_WAIT;
        let locked = || Error::unavailable("SQLite: another writer keeps the database locked");
        let mut held = timeout_at(deadline, hold(&self.writer)).await.map_err(|_| locked())??;
        if identity(&self.path) != self.identity {
            let cause =
                format!("{:?} was deleted or replaced while it was open; connect again", self.path);
            return Err(Error::new(ErrorKind::Denied, cause));
        }
        self.take_turn().await;
        if access == Access::Insert {
            // Each statement costs a trip to sqlx's thread, and this one can commit by itself.
            self.end_turn();
            return Ok(held);
        }
        let begun = when_unlocked(&mut held, "BEGIN IMMEDIATE", deadline).await;
        self.end_turn();
        begun.map(|_| Held(held.0, Holding::Transaction))
    }

    async fn insert(
        &self,
        tables: &Tables,
        connection: &mut SqliteConnection,
        rows: Insertion<'_>,
    ) -> Result<()> {
        let mut result = rows.as_values(tables, connection).await;
        // Only a lone statement, outside any transaction, can find the file locked.
        if result.as_ref().is_err_and(is_locked) {
            let deadline = Instant::now() + LOCK_WAIT;
            self.take_turn().await;
            while let Err(error) = &result
                && waits_for_lock(error, deadline).await
            {
                result = rows.as_values(tables, connection).await;
            }
            self.end_turn();
        }
        // A commit whose sync has failed may be on the disk.
        result.map_err(|error| match error.kind() {
            ErrorKind::Unavailable if !is_locked(&error) => error.with_unknown_outcome(),
            _ => error,
        })
    }

    async fn finish(&self, mut held: Held, failure: Option<&Error>) -> Result<()> {
        if held.1 != Holding::Transaction {
            return Ok(());
        }
        let commit = failure.is_none();
        let committed = if commit { held.run("COMMIT").await.map(drop) } else { Ok(()) };
        if !commit || committed.is_err() {
            // This fails only when SQLite has rolled back by itself.
            let _ = held.run("ROLLBACK").await;
        }
        committed
    }

    async fn changed(&self, limit: Duration) -> Result<()> {
        let deadline = Instant::now() + limit;
        loop {
            let version = hold(&self.reader).await?.run("PRAGMA data_version").await?;
            let version = version.first().map_or(Ok(0), |row| row.integer(0))?;
            let (now, (known, since)) = (Instant::now(), *self.last_change.lock());
            if version != known {
                *self.last_change.lock() = (version, now);
                return Ok(());
            }
            if now >= deadline {
                return Ok(());
            }
            sleep(((now - since) / 8).clamp(POLL_BUSY, POLL_IDLE).min(deadline - now)).await;
        }
    }

    async fn close(&self) {
        close(&self.reader).await;
        close(&self.writer).await;
    }
}

impl Held {
    async fn run(&mut self, sql: &'static str) -> Result<Vec<SqliteRow>> {
        sqlx::query(sql).fetch_all(&mut *self.0).await.map_err(convert)
    }
}

impl std::ops::Deref for Held {
    type Target = SqliteConnection;

    fn deref(&self) -> &SqliteConnection {
        &self.0
    }
}

impl std::ops::DerefMut for Held {
    fn deref_mut(&mut self) -> &mut SqliteConnection {
        &mut self.0
    }
}

async fn connect(path: &str, busy_timeout: Duration) -> Result<Slot> {
    // SQLite would read a relative path that starts with `file:` as a URI of its own.
    let options = SqliteConnectOptions::new()
        .filename(Path::new(".").join(path))
        .create_if_missing(true)
        .busy_timeout(busy_timeout)
        .statement_cache_capacity(256)
        .row_buffer_size(8192)
        .disable_statement_logging();
    Ok(Arc::new(Mutex::new(Some(options.connect().await.map_err(convert)?))))
}

/// Opening a file for good would create it, or change another program's database.
async fn check_is_a_bus(path: &str, tables: &Tables) -> Result<()> {
    if !Path::new(path).exists() {
        return Err(Error::invalid(
            "there is no such file; check the URL, or create it with `postrider migrate`",
        ));
    }
    let slot = connect(path, LOCK_WAIT).await.map_err(|error| explain(path, error))?;
    let found = migrate::version(tables, &mut *hold(&slot).await?).await;
    close(&slot).await;
    if found? == 0 { Err(migrate::missing(0)) } else { Ok(()) }
}

async fn close(slot: &Slot) {
    if let Some(connection) = slot.lock().await.take()
        && let Err(error) = connection.close().await
    {
        tracing::warn!(%error, "cannot close the SQLite file");
    }
}

async fn hold(slot: &Slot) -> Result<Held> {
    let connection = OwnedMutexGuard::try_map(slot.clone().lock_owned().await, Option::as_mut);
    connection.map(|connection| Held(connection, Holding::Nothing)).map_err(|_| Error::closed())
}

/// SQLite's own waiting sleeps for up to 100 ms at a time, which would leave the lock unused.
async fn when_unlocked(
    held: &mut Held,
    sql: &'static str,
    deadline: Instant,
) -> Result<Vec<SqliteRow>> {
    loop {
        match held.run(sql).await {
            Err(error) if waits_for_lock(&error, deadline).await => {}
            result => return result,
        }
    }
}

/// Returns whether the statement is to be tried again.
async fn waits_for_lock(error: &Error, deadline: Instant) -> bool {
    let is_worth_it = is_locked(error) && Instant::now() < deadline;
    if is_worth_it {
        sleep(POLL_BUSY).await;
    }
    is_worth_it
}

/// What tells the file from a new one at its path. SQLite would go on committing to a deleted one.
#[cfg(unix)]
fn identity(path: &Path) -> Option<u64> {
    path.metadata().ok().as_ref().map(std::os::unix::fs::MetadataExt::ino)
}

/// An open file cannot be deleted here.
#[cfg(not(unix))]
fn identity(_: &Path) -> Option<u64> {
    None
}

fn open_for_writing(path: &str) -> Result<File> {
    let file = OpenOptions::new().append(true).create(true).open(path);
    file.map_err(|error| Error::new(ErrorKind::Denied, format!("cannot write {path:?}: {error}")))
}

/// SQLite says only that it cannot open a file, and not why.
fn explain(path: &str, error: Error) -> Error {
    let folder = Path::new(path).parent().filter(|folder| !folder.as_os_str().is_empty());
    let cause = match folder {
        Some(folder) if !folder.is_dir() => format!("the folder {folder:?} does not exist"),
        _ if Path::new(path).is_dir() => "it is a folder".into(),
        _ if error.kind() == ErrorKind::Denied => "it or its folder cannot be written".into(),
        _ => return error,
    };
    Error::new(error.kind(), cause)
}
