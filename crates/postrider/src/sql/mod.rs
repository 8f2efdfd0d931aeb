//! What is particular to the SQL transports.

mod transaction;

#[cfg(any(feature = "postgres", feature = "mysql"))]
pub use postrider_sql::SqlPool;

pub use self::transaction::Transaction;
use crate::Result;
use crate::transport::Address;

/// A bus on a sqlx pool that the program has already. `options` are Postrider's own from the URL,
/// such as `"schema=bus&namespace=staging"`, or `""`.
///
/// Leases are renewed on a connection besides the pool's, so that a busy pool cannot starve them.
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub async fn from_pool(pool: impl SqlPool, options: &str) -> Result<crate::Bus> {
    let address = Address::parse(&format!("pool://?{}", options.trim_start_matches('?')))?;
    pool.into_transport(address).await.map(crate::Bus::from_transport)
}

/// The SQL that creates the tables for a URL, for an account that may not do so itself. It does not
/// connect. `from_version` is 0 for a blank database, and else the one that `connect` names.
pub fn migrations(url: &str, from_version: usize) -> Result<String> {
    postrider_sql::migrations(Address::parse(url)?, from_version)
}
