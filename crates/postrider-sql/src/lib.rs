//! Postrider's SQL transports. Programs use them through the `postrider` crate.
//!
//! The logic and its SQL are written once. A dialect holds its schema, the fragments of SQL in which
//! it differs, its connections and its wake-up.

#![cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]

mod admin;
mod claim;
mod columns;
mod dialect;
mod filter;
mod lease;
mod migrate;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod pooled;
#[cfg(feature = "postgres")]
mod postgres;
mod publish;
mod query;
mod replies;
mod rows;
mod settle;
#[cfg(feature = "sqlite")]
mod sqlite;
mod store;
mod subscription;
mod transactions;
mod transport;
mod unique;
mod watch;

use postrider_core::transport::Address;
use postrider_core::{Error, ErrorKind, Result};

#[cfg(feature = "mysql")]
pub use self::mysql::connect_mysql;
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub use self::pooled::SqlPool;
#[cfg(feature = "postgres")]
pub use self::postgres::connect_postgres;
#[cfg(feature = "sqlite")]
pub use self::sqlite::connect_sqlite;

/// The SQL that takes the URL's database from a version of the schema to this build's.
pub fn migrations(mut address: Address, from_version: usize) -> Result<String> {
    let syntax = match address.scheme() {
        #[cfg(feature = "sqlite")]
        "sqlite" => &sqlite::SYNTAX,
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => &postgres::SYNTAX,
        #[cfg(feature = "mysql")]
        "mysql" | "mariadb" => &mysql::SYNTAX,
        other => {
            let cause = format!("`{other}://` is no SQL database whose feature is on");
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
    };
    let tables = query::Tables::read(&mut address, syntax)?;
    let schema = tables.schema.iter().filter(|_| from_version == 0);
    let schema = schema.map(|name| format!("CREATE SCHEMA IF NOT EXISTS \"{name}\""));
    let statements = migrate::statements(&tables, from_version)?.into_iter().map(|query| query.sql);
    Ok(schema.chain(statements).map(|sql| sql + ";\n").collect())
}
