//! Postrider's transport for Redis and Valkey. Programs use it through the `postrider` crate.
//!
//! Each change of state is one Lua script. `docs/redis.md` describes the keys.

mod admin;
mod bells;
mod bindings;
mod claims;
mod error;
mod health;
mod keys;
mod link;
mod publish;
mod replies;
mod scripts;
mod settings;
mod subscription;
mod transport;

use postrider_core::Result;
use postrider_core::transport::{Address, Transport};

/// Connects to the server, Sentinel group or cluster that the URL names.
pub async fn connect(address: Address) -> Result<impl Transport> {
    let may_create = address.may_create();
    transport::RedisTransport::open(settings::Settings::read(address)?, may_create).await
}
