//! Asks a server which version it is.

use anyhow::{Context, Result};
use lapin::protocol::{AMQPClass, connection};
use lapin::types::AMQPValue;
use sqlx::{Connection, MySqlConnection, PgConnection, SqliteConnection, query_scalar};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Url;

use super::{Host, Server};

impl Host {
    pub async fn version(&self) -> Result<String> {
        let url = self.url.as_str();
        Ok(match self.server {
            Server::Redis => {
                let mut redis = redis::Client::open(url)?.get_connection()?;
                let info: redis::InfoDict = redis::cmd("INFO").query(&mut redis)?;
                info.get("redis_version").context("INFO has no version")?
            }
            Server::Postgres => {
                query_scalar("SHOW server_version")
                    .fetch_one(&mut PgConnection::connect(url).await?)
                    .await?
            }
            Server::Mysql => {
                query_scalar("SELECT version()")
                    .fetch_one(&mut MySqlConnection::connect(url).await?)
                    .await?
            }
            Server::Sqlite => {
                let mut sqlite = SqliteConnection::connect("sqlite::memory:").await?;
                query_scalar("SELECT sqlite_version()").fetch_one(&mut sqlite).await?
            }
            Server::Rabbitmq => version_in_amqp_greeting(url).await?,
            Server::None => String::new(),
        })
    }
}

/// lapin does not keep the properties that the broker opens with.
async fn version_in_amqp_greeting(url: &str) -> Result<String> {
    let mut broker = TcpStream::connect(&*Url::parse(url)?.socket_addrs(|| Some(5672))?).await?;
    broker.write_all(b"AMQP\0\0\x09\x01").await?;
    let mut type_and_channel = [0; 3];
    broker.read_exact(&mut type_and_channel).await?;
    let mut method = vec![0; broker.read_u32().await? as usize];
    broker.read_exact(&mut method).await?;
    if let Ok((_, AMQPClass::Connection(connection::AMQPMethod::Start(start)))) =
        lapin::protocol::parse_class(&method[..])
        && let Some(AMQPValue::LongString(version)) = start.server_properties.inner().get("version")
    {
        return Ok(version.to_string());
    }
    Ok("of an unknown version".into())
}
