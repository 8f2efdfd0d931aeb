//! PostgreSQL. Nothing depends on a session, so it works behind PgBouncer in transaction mode too.

mod copy;
mod notify;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use postrider_core::transport::{Address, Transport};
use postrider_core::{ColumnKind, Error, ErrorKind, Fingerprint, Result};
use sqlx::postgres::{PgConnectOptions, PgRow, PgSslMode};
use sqlx::{PgConnection, PgPool};

use self::notify::Notifier;
use crate::dialect::{Access, Dialect, Syntax, driver};
use crate::pooled::{Held, Pools, Server, SqlPool, convert_other, pass_options, read_only};
use crate::query::Tables;
use crate::rows::Insertion;
use crate::transport::SqlTransport;

pub const SYNTAX: Syntax = Syntax {
    name: "postgres",
    migrations: &[include_str!("schema_1.sql")],
    fragments: &[
        ("now", "(extract(epoch FROM statement_timestamp()) * 1000)::bigint"),
        ("insert_new", "INSERT INTO"),
        ("if_new", "ON CONFLICT DO NOTHING"),
        ("from_messages", "FROM"),
        ("skip_locked", "FOR UPDATE SKIP LOCKED"),
        ("lock_range", "FOR UPDATE SKIP LOCKED"),
        // Unlike FOR SHARE, this lets a renewal through.
        ("share", "FOR KEY SHARE"),
        // No index has the id alone.
        ("row", "ctid"),
        // One scan of the range is quicker than a search for each id.
        ("held_id", "_id BETWEEN ?4 AND ?5 AND _id + 0"),
        ("and_id", ", _id"),
        ("has_schema", "SELECT count(*) FROM pg_namespace WHERE nspname ="),
    ],
    quote: '"',
    numbers_parameters: true,
    id_list: Some(["= ANY(", ")"]),
    column_type: |kind| match kind {
        ColumnKind::Integer => "bigint",
        ColumnKind::Float => "double precision",
        ColumnKind::Bool => "boolean",
        ColumnKind::Text => "text COLLATE \"C\"",
        ColumnKind::Uuid => "uuid",
        ColumnKind::Date => "date",
        ColumnKind::Time => "time",
        ColumnKind::Timestamp => "timestamp",
    },
    casts: &[ColumnKind::Uuid, ColumnKind::Date, ColumnKind::Time, ColumnKind::Timestamp],
    has_table: "SELECT count(*) FROM pg_tables WHERE schemaname = coalesce(?1, current_schema()) AND tablename = ?2",
    schema_lock: [Some("SELECT 1 FROM pg_advisory_xact_lock(hashtext('postrider schema'))"), None],
    takes_by_id: false,
    write_lock: None,
    short_locks: Some("SET LOCAL lock_timeout = '1s'"),
    rows_without_transaction: usize::MAX,
    indexes_key_starts: false,
    has_arrays: true,
    sampling: crate::admin::estimate::Sampling::Pages,
    settings: crate::admin::settings::POSTGRES,
    has_schemas: true,
    has_partial_indexes: true,
    has_transactional_ddl: true,
    can_give_up: true,
};

/// A queue's statistics are always out of date, so the planner is kept to the indexes. The timeouts
/// free the locks of a client that has frozen, and keep a change of the table from blocking it.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; \
    SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off; \
    SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL lock_timeout = '15s'";

const SERVER: Server<sqlx::Postgres> = Server {
    syntax: &SYNTAX,
    session: None,
    place: |options| (options.get_host(), options.get_port()),
    convert,
};

driver!(sqlx::Postgres, PgConnection, PgRow, convert, persistent: false, ids: std::convert::identity, keys: as_array);

pub struct Postgres {
    pools: Pools<sqlx::Postgres>,
    notifier: Arc<Notifier>,
}

/// Connects to the database that a `postgres://` URL names, creating the tables if need be.
pub async fn connect_postgres(mut address: Address) -> Result<impl Transport> {
    let server = address.server(5432)?;
    let [host] = &server.hosts[..] else {
        return Err(Error::invalid("a PostgreSQL URL has one host"));
    };
    // PgBouncer refuses a client that sets the digits.
    let mut options =
        PgConnectOptions::new().host(&host.name).port(host.port).extra_float_digits(None);
    options = options.application_name("postrider");
    if let Some(user) = &server.user {
        options = options.username(user);
    }
    if let Some(password) = &server.password {
        options = options.password(password);
    }
    if !server.path.is_empty() {
        options = options.database(&server.path);
    }
    if let Some(name) = address.take::<String>("application_name")? {
        options = options.application_name(&name);
    }
    pass_options! { address, options:
        ssl_mode(PgSslMode) = "sslmode";
        ssl_root_cert(String) = "sslrootcert";
        ssl_client_cert(String) = "sslcert";
        ssl_client_key(String) = "sslkey";
        socket(String) = "host";
    }
    open(options, None, address).await
}

impl SqlPool for PgPool {
    async fn into_transport(self, options: Address) -> Result<impl Transport> {
        open(PgConnectOptions::clone(&self.connect_options()), Some(self), options).await
    }
}

async fn open(
    options: PgConnectOptions,
    users: Option<PgPool>,
    address: Address,
) -> Result<SqlTransport<Postgres>> {
    let (pools, tables) = Pools::open(options, users, address, &SERVER).await?;
    let notifier = Notifier::new(pools.own.clone(), &tables);
    SqlTransport::open(Postgres { pools, notifier }, tables).await
}

#[async_trait]
impl Dialect for Postgres {
    const SYNTAX: &Syntax = &SYNTAX;
    type Connection = PgConnection;
    type Held = Held<sqlx::Postgres>;

    async fn begin(&self, access: Access) -> Result<Self::Held> {
        self.pools.begin(access, BEGIN).await
    }

    async fn insert(
        &self,
        tables: &Tables,
        connection: &mut PgConnection,
        rows: Insertion<'_>,
    ) -> Result<()> {
        // Only a user's transaction is known to sqlx. Its owner may cancel at any moment, and a COPY
        // that is cancelled leaves the connection answering later queries wrongly.
        if sqlx::Connection::is_in_transaction(connection) {
            return rows.as_values(tables, connection).await;
        }
        copy::insert(tables, connection, rows).await
    }

    async fn finish(&self, held: Self::Held, failure: Option<&Error>) -> Result<()> {
        self.pools.finish(held, failure).await
    }

    fn announce(&self) {
        self.notifier.announce();
    }

    async fn changed(&self, limit: Duration) -> Result<()> {
        self.notifier.changed(limit).await;
        Ok(())
    }

    async fn close(&self) {
        self.pools.close().await;
    }
}

fn as_array(keys: &[Fingerprint]) -> Vec<[u8; 16]> {
    keys.iter().map(|key| key.0).collect()
}

fn convert(error: sqlx::Error) -> Error {
    let Some(failure) = error.as_database_error() else {
        return convert_other("PostgreSQL", &error);
    };
    let code = failure.code().unwrap_or_default();
    let kind = match (code.get(..2).unwrap_or_default(), &*code) {
        ("28", _) | (_, "42501") => ErrorKind::Denied,
        // Connections, deadlocks, resources, shutdowns; locks, an idle transaction.
        ("08" | "40" | "53" | "57" | "58", _) | (_, "55P03" | "25P03") => ErrorKind::Unavailable,
        (_, "3D000") => ErrorKind::Invalid,
        (_, "25006") => return read_only(failure.message()),
        (_, "23505") => return crate::unique::taken(failure.message()),
        _ => ErrorKind::Refused,
    };
    Error::new(kind, format!("PostgreSQL: {}", failure.message()))
}
