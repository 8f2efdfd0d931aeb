//! MySQL and MariaDB. Neither can wake a client, so other processes' messages are polled for.

mod unprepared;

use std::time::Duration;

use async_trait::async_trait;
use postrider_core::transport::{Address, Transport};
use postrider_core::{ColumnKind, Error, ErrorKind, Result};
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlRow, MySqlSslMode};
use sqlx::{MySqlConnection, MySqlPool};
use tokio::sync::Notify;

use crate::dialect::{Access, Dialect, Syntax, driver};
use crate::pooled::{Held, Pools, Server, SqlPool, convert_other, pass_options, read_only};
use crate::transport::SqlTransport;

const POLL_EVERY: Duration = Duration::from_millis(100);

pub const SYNTAX: Syntax = Syntax {
    name: "mysql",
    migrations: &[include_str!("schema_1.sql")],
    fragments: &[
        ("now", "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)"),
        ("insert_new", "INSERT IGNORE INTO"),
        // Only this form of DELETE takes an index hint.
        ("from_messages", "{$messages} FROM"),
        ("row", "_id"),
        ("held_id", "_id"),
        ("joined", "SELECT concat(_row, ' ', _size) FROM ("),
        ("end_joined", ") picked"),
        ("skip_locked", "FOR UPDATE SKIP LOCKED"),
        ("share", "LOCK IN SHARE MODE"),
        // A scan or a filesort would lock the rows of other workers.
        ("by_id", "FORCE INDEX (PRIMARY)"),
        ("by_key", "FORCE INDEX (_unique)"),
        ("by_place", "FORCE INDEX (place)"),
    ],
    quote: '`',
    numbers_parameters: false,
    id_list: None,
    column_type: |kind| match kind {
        ColumnKind::Integer => "BIGINT",
        ColumnKind::Float => "DOUBLE",
        ColumnKind::Bool => "BOOLEAN",
        ColumnKind::Text => "VARBINARY(255)",
        ColumnKind::Uuid => "VARBINARY(36)",
        ColumnKind::Date => "DATE",
        ColumnKind::Time => "TIME(6)",
        ColumnKind::Timestamp => "DATETIME(6)",
    },
    casts: &[ColumnKind::Date, ColumnKind::Time, ColumnKind::Timestamp],
    has_table: "SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = ?2",
    schema_lock: [
        Some("SELECT coalesce(GET_LOCK('postrider schema', 20), 0)"),
        Some("SELECT RELEASE_LOCK('postrider schema')"),
    ],
    takes_by_id: true,
    write_lock: None,
    short_locks: None,
    rows_without_transaction: crate::rows::FEW_ROWS,
    indexes_key_starts: false,
    has_arrays: false,
    sampling: crate::admin::estimate::Sampling::StretchesOfIds,
    settings: crate::admin::settings::MYSQL,
    has_schemas: false,
    has_partial_indexes: false,
    has_transactional_ddl: false,
    can_give_up: true,
};

/// READ COMMITTED takes no gap locks, which would hold up publishes.
/// MariaDB would turn a long list of ids into a join, and scan and lock the whole table for it.
const BEGIN: &str = "SET @postrider = 0 /*M! , SESSION in_predicate_conversion_threshold = 0 */; \
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN";

/// A change of the table that has to wait blocks every queue, so it gives up soon. A client that has
/// frozen is dropped, which frees its locks; calls that wait for those must not fill the pools meanwhile.
const SESSION: &str = "SET SESSION autocommit = 1, lock_wait_timeout = 2, wait_timeout = 30, \
    innodb_lock_wait_timeout = 2";

const SERVER: Server<sqlx::MySql> = Server {
    syntax: &SYNTAX,
    session: Some(SESSION),
    place: |options| (options.get_host(), options.get_port()),
    convert,
};

// Lists are spelled out, so none is ever bound.
driver!(sqlx::MySql, MySqlConnection, MySqlRow, convert, persistent: true, ids: |_| 0, keys: |_| 0, unprepared: unprepared::spell_out);

pub struct MySql {
    pools: Pools<sqlx::MySql>,
    changed: Notify,
}

/// Connects to the database that a `mysql://` URL names, creating the tables if need be.
pub async fn connect_mysql(mut address: Address) -> Result<impl Transport> {
    let server = address.server(3306)?;
    let ([host], false) = (&server.hosts[..], server.path.is_empty()) else {
        return Err(Error::invalid(
            "a MySQL URL has one host and a database: `mysql://user@host/database`",
        ));
    };
    let mut options =
        MySqlConnectOptions::new().host(&host.name).port(host.port).database(&server.path);
    if let Some(user) = &server.user {
        options = options.username(user);
    }
    if let Some(password) = &server.password {
        options = options.password(password);
    }
    pass_options! { address, options:
        ssl_mode(MySqlSslMode) = "ssl-mode" | "sslmode";
        ssl_ca(String) = "ssl-ca";
        ssl_client_cert(String) = "ssl-cert";
        ssl_client_key(String) = "ssl-key";
        socket(String) = "socket";
    }
    open(options, None, address).await
}

impl SqlPool for MySqlPool {
    async fn into_transport(self, options: Address) -> Result<impl Transport> {
        open(MySqlConnectOptions::clone(&self.connect_options()), Some(self), options).await
    }
}

async fn open(
    options: MySqlConnectOptions,
    users: Option<MySqlPool>,
    address: Address,
) -> Result<SqlTransport<MySql>> {
    // The server limits the prepared statements of all its clients together.
    let options = options.statement_cache_capacity(16);
    let (pools, tables) = Pools::open(options, users, address, &SERVER).await?;
    SqlTransport::open(MySql { pools, changed: Notify::new() }, tables).await
}

#[async_trait]
impl Dialect for MySql {
    const SYNTAX: &Syntax = &SYNTAX;
    type Connection = MySqlConnection;
    type Held = Held<sqlx::MySql>;

    async fn begin(&self, access: Access) -> Result<Self::Held> {
        self.pools.begin(access, BEGIN).await
    }

    async fn finish(&self, held: Self::Held, failure: Option<&Error>) -> Result<()> {
        self.pools.finish(held, failure).await
    }

    fn announce(&self) {
        self.changed.notify_one();
    }

    async fn changed(&self, limit: Duration) -> Result<()> {
        let _ = tokio::time::timeout(limit.min(POLL_EVERY), self.changed.notified()).await;
        Ok(())
    }

    async fn close(&self) {
        self.pools.close().await;
    }
}

fn convert(error: sqlx::Error) -> Error {
    let failure = error
        .as_database_error()
        .and_then(|failure| failure.try_downcast_ref::<MySqlDatabaseError>());
    let Some(failure) = failure else { return convert_other("MySQL", &error) };
    let kind = match failure.number() {
        1044 | 1045 | 1142 | 1143 | 1227 | 1698 => ErrorKind::Denied,
        // A full disk or table, too many connections, a shutdown, locks, a killed connection.
        1021 | 1114 | 1040 | 1203 | 1053 | 1205 | 1213 | 1317 | 1461 | 1927 | 4031 => {
            ErrorKind::Unavailable
        }
        // The network, a failed commit, a cluster's node that is not ready.
        1158..=1161 | 1180 | 1047 => ErrorKind::Unavailable,
        1290 | 1792 | 1836 => return read_only(failure.message()),
        1062 => return crate::unique::taken(failure.message()),
        1049 => ErrorKind::Invalid,
        1153 => ErrorKind::TooLarge,
        _ => ErrorKind::Refused,
    };
    Error::new(kind, format!("MySQL: {}", failure.message()))
}
