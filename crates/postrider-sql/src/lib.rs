//! Postrider's SQL transports. Programs use them through the `postrider` crate.
//!
//! The logic is written once, against the traits in `dialect`. A dialect holds only its SQL, its
//! connections and its wake-up.

#![cfg(feature = "sqlite")]

mod admin;
mod claim;
mod dialect;
mod migrate;
mod publish;
mod settle;
mod sqlite;
mod store;
mod subscription;
mod transport;
mod watch;

use postrider_core::Result;
use postrider_core::transport::{Address, Transport, in_background};

/// Opens the SQLite file that a `sqlite://` URL names, creating it and its tables if need be.
pub async fn connect_sqlite(mut address: Address) -> Result<impl Transport> {
    let namespace = address.take_namespace()?;
    address.finish()?;
    let path = Address::decode(address.location())?;
    in_background(async move {
        transport::SqlTransport::open(sqlite::Sqlite::open(path).await?, namespace).await
    })
    .await
}
