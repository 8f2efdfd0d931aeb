//! The servers, and the fresh place on one that each trial gets.

mod delaying_proxy;
mod host;
mod places;
mod version;

use std::fmt;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub use self::delaying_proxy::behind_delaying_proxy;
pub use self::host::Host;
pub use self::places::{Place, numbered_queue};

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Server {
    Redis,
    Postgres,
    Mysql,
    Sqlite,
    Rabbitmq,
    /// For the rows that need no server.
    #[value(skip)]
    None,
}

impl Server {
    pub const ALL: &[Self] =
        &[Self::Redis, Self::Postgres, Self::Mysql, Self::Sqlite, Self::Rabbitmq];
    pub const SQL: &[Self] = &[Self::Postgres, Self::Mysql, Self::Sqlite];

    pub fn of_url(url: &str) -> Result<Self> {
        Ok(match url.split_once("://").unwrap_or_default().0 {
            "redis" => Self::Redis,
            "postgres" | "postgresql" => Self::Postgres,
            "mysql" => Self::Mysql,
            "sqlite" => Self::Sqlite,
            "amqp" => Self::Rabbitmq,
            _ => bail!("a URL starts with redis://, postgres://, mysql://, sqlite:// or amqp://"),
        })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value();
        formatter.pad(value.as_ref().map_or("no server", |value| value.get_name()))
    }
}
