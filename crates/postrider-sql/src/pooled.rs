//! What the databases on the network share: pools, and transactions on them.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use postrider_core::transport::{Address, Transport};
use postrider_core::{Error, ErrorKind, Result};
use sqlx::pool::{PoolConnection, PoolOptions};
use sqlx::{ConnectOptions, Connection, Database, Executor, Pool};

use crate::dialect::Access;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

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

pub struct Pools<DB: Database> {
    pub own: Pool<DB>,
    users: Option<Pool<DB>>,
    convert: Convert,
}

/// A connection in a transaction. If it is dropped as one, its state is unknown, so it is closed.
pub struct Held<DB: Database> {
    connection: PoolConnection<DB>,
    is_open: bool,
}

impl<DB: Database> Pools<DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    /// Must be called in the background, whose reactor then serves the sockets. `session` is run on
    /// each connection of our own.
    pub async fn open(
        options: Options<DB>,
        users: Option<Pool<DB>>,
        session: Option<&'static str>,
        convert: Convert,
    ) -> Result<Self> {
        // A pool keeps trying until it times out, and then no longer knows the cause.
        let options = options.disable_statement_logging();
        let first =
            tokio::time::timeout(CONNECT_TIMEOUT, DB::Connection::connect_with(&options)).await;
        let first = first
            .map_err(|_| Error::unavailable("the server does not answer"))?
            .map_err(convert)?;
        first.close().await.map_err(convert)?;
        let own = PoolOptions::new()
            .max_connections(if users.is_some() { 2 } else { 6 })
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
            .test_before_acquire(false);
        Ok(Self { own: own.connect_lazy_with(options), users, convert })
    }

    pub async fn begin(&self, access: Access, sql: &'static str) -> Result<Held<DB>> {
        let pool = self
            .users
            .as_ref()
            .filter(|_| matches!(access, Access::Read | Access::Write))
            .unwrap_or(&self.own);
        let mut held =
            Held { connection: pool.acquire().await.map_err(self.convert)?, is_open: true };
        held.connection.execute(sqlx::raw_sql(sql)).await.map_err(self.convert)?;
        Ok(held)
    }

    pub async fn finish(&self, mut held: Held<DB>, commit: bool) -> Result<()> {
        let sql = if commit { "COMMIT" } else { "ROLLBACK" };
        held.connection.execute(sqlx::raw_sql(sql)).await.map_err(self.convert)?;
        held.is_open = false;
        Ok(())
    }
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
