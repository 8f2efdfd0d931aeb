//! What the databases on the network share: pools, and transactions on them.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use postrider_core::transport::{Address, Transport, background, in_background};
use postrider_core::{Error, ErrorKind, Result};
use sqlx::pool::{PoolConnection, PoolOptions};
use sqlx::{ConnectOptions, Connection, Database, Executor, Pool};
use tokio::time::timeout;

use crate::dialect::{Access, Syntax};
use crate::query::Tables;

/// How long a server gets to accept a connection, to answer a ping, and to take leave.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How long the user's pool gets to hand over a connection, before one of our own is used.
const USERS_WAIT: Duration = Duration::from_secs(1);

/// A sqlx pool that a bus can use: `PgPool` or `MySqlPool`.
pub trait SqlPool {
    #[doc(hidden)]
    fn into_transport(
        self,
        options: Address,
    ) -> impl Future<Output = Result<impl Transport>> + Send;
}

type Options<DB> = <<DB as Database>::Connection as Connection>::Options;
type Convert = fn(sqlx::Error) -> Error;

/// What it takes to connect to one kind of database.
pub struct Server<DB: Database> {
    pub syntax: &'static Syntax,
    /// What is run on each connection of our own.
    pub session: Option<&'static str>,
    pub place: fn(&Options<DB>) -> (&str, u16),
    pub convert: Convert,
}

pub struct Pools<DB: Database> {
    pub own: Pool<DB>,
    /// Kept apart, since calls that wait for a user's locks can fill the others.
    for_leases: Pool<DB>,
    users: Option<Pool<DB>>,
    has_session: bool,
    convert: Convert,
    broke_at: BrokeAt,
}

/// When a connection was last given up. Those that were idle then are most likely dead too, and
/// finding that out would cost a failed call and a back-off for each.
type BrokeAt = Arc<Mutex<Option<Instant>>>;

/// A connection in a transaction. If it is dropped as one, its state is unknown, so it is closed.
pub struct Held<DB: Database> {
    connection: PoolConnection<DB>,
    pub is_open: bool,
    has_begun: bool,
    broke_at: Option<BrokeAt>,
}

impl<DB: Database> Pools<DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    /// `address` has the options that are left for Postrider.
    pub async fn open(
        options: Options<DB>,
        users: Option<Pool<DB>>,
        mut address: Address,
        server: &'static Server<DB>,
    ) -> Result<(Self, Tables)> {
        let tables = Tables::read(&mut address, server.syntax)?;
        address.finish()?;
        let (host, port) = (server.place)(&options);
        let doing = format!("cannot connect to {}:{port}", host.escape_debug());
        // The background's reactor then serves the sockets.
        let pools = in_background(Self::connect(options, users, server)).await;
        Ok((pools.map_err(|error| error.context(doing))?, tables))
    }

    async fn connect(
        options: Options<DB>,
        users: Option<Pool<DB>>,
        &Server { session, convert, .. }: &Server<DB>,
    ) -> Result<Self> {
        // A pool keeps trying until it times out, and then no longer knows the cause.
        let options = options.disable_statement_logging();
        let first = timeout(CONNECT_TIMEOUT, DB::Connection::connect_with(&options)).await;
        let first = first
            .map_err(|_| Error::unavailable("the server does not answer"))?
            .map_err(convert)?;
        first.close().await.map_err(convert)?;
        let broke_at = BrokeAt::default();
        let last_break = broke_at.clone();
        let pool = PoolOptions::new()
            .acquire_timeout(CONNECT_TIMEOUT)
            .idle_timeout(Duration::from_secs(10))
            .after_connect(move |connection: &mut DB::Connection, _| {
                Box::pin(async move {
                    if let Some(sql) = session {
                        connection.execute(sqlx::raw_sql(sql)).await?;
                    }
                    Ok(())
                })
            })
            .before_acquire(move |_, connection| {
                let is_fresh =
                    last_break.lock().is_none_or(|at| connection.idle_for < at.elapsed());
                Box::pin(std::future::ready(Ok(is_fresh)))
            })
            .test_before_acquire(false);
        let sized = |most| pool.clone().max_connections(most).connect_lazy_with(options.clone());
        let own = sized(if users.is_some() { 3 } else { 6 });
        Ok(Self {
            own,
            for_leases: sized(2),
            users,
            has_session: session.is_some(),
            convert,
            broke_at,
        })
    }

    pub async fn begin(&self, access: Access, sql: &'static str) -> Result<Held<DB>> {
        let mut lent = None;
        let may_borrow = match access {
            Access::Read | Access::Insert => true,
            // Without our session's timeouts, one that is half open would keep its locks for hours.
            Access::Write => !self.has_session,
            Access::Renewal | Access::Schema => false,
        };
        if let Some(users) = self.users.as_ref().filter(|_| may_borrow) {
            // The user's connections may all be with handlers that wait for this very call.
            let has_room =
                users.num_idle() > 0 || users.size() < users.options().get_max_connections();
            if has_room {
                lent = timeout(USERS_WAIT, users.acquire()).await.ok();
            }
        }
        // An insertion commits by itself, unless a user's connection has that turned off.
        let has_begun = access != Access::Insert || lent.is_some();
        let connection = match lent {
            Some(lent) => lent,
            None if access == Access::Renewal => self.for_leases.acquire().await,
            None => self.own.acquire().await,
        };
        let connection = connection.map_err(self.convert)?;
        let broke_at = Some(self.broke_at.clone());
        let mut held = Held { connection, is_open: true, has_begun, broke_at };
        if has_begun {
            held.connection.execute(sqlx::raw_sql(sql)).await.map_err(self.convert)?;
        }
        Ok(held)
    }

    pub async fn finish(&self, mut held: Held<DB>, failure: Option<&Error>) -> Result<()> {
        let sql = if failure.is_none() { "COMMIT" } else { "ROLLBACK" };
        if held.has_begun {
            held.connection.execute(sqlx::raw_sql(sql)).await.map_err(self.convert)?;
        }
        // After a failover, only a new connection finds the new primary.
        held.is_open =
            failure.is_some_and(|error| !held.has_begun || error.to_string().contains(READ_ONLY));
        Ok(())
    }

    pub async fn close(&self) {
        let closing = async { tokio::join!(self.own.close(), self.for_leases.close()) };
        let _ = timeout(CONNECT_TIMEOUT, closing).await;
    }
}

#[cfg(feature = "postgres")]
impl<DB: Database> Held<DB> {
    pub fn new(connection: PoolConnection<DB>) -> Self {
        Self { connection, is_open: true, has_begun: false, broke_at: None }
    }
}

const READ_ONLY: &str = "the database is read-only";

pub fn read_only(cause: &str) -> Error {
    Error::unavailable(format!("{READ_ONLY}: {cause}"))
}

/// For an error that is not the database's own answer.
pub fn convert_other(name: &str, error: &sqlx::Error) -> Error {
    let kind = match error {
        sqlx::Error::PoolClosed => return Error::closed(),
        sqlx::Error::PoolTimedOut => {
            return Error::unavailable(format!("no connection to {name} could be had in time"));
        }
        sqlx::Error::Tls(_) | sqlx::Error::Configuration(_) => ErrorKind::Invalid,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("{name}: {error}"))
}

impl<DB: Database> Deref for Held<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.connection
    }
}

impl<DB: Database> DerefMut for Held<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.connection
    }
}

impl<DB: Database> Drop for Held<DB> {
    fn drop(&mut self) {
        if self.is_open {
            self.connection.close_on_drop();
            self.broke_at.iter().for_each(|at| *at.lock() = Some(Instant::now()));
        } else if let Ok(background) = background() {
            // sqlx pings a connection that comes back, and would wait for ever on a half-open one.
            let returning = self.connection.return_to_pool();
            background.spawn(async { timeout(CONNECT_TIMEOUT, returning).await });
        }
    }
}

/// Sets each of the driver's options that the URL has, by its names there.
macro_rules! pass_options {
    ($address:ident, $options:ident: $($method:ident($type:ty) = $($name:literal)|+;)+) => {$($(
        if let Some(value) = $address.take::<$type>($name)? {
            $options = $options.$method(value);
        }
    )+)+};
}

pub(crate) use pass_options;
