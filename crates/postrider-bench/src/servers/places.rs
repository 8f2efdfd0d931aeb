//! Creates and removes a trial's place. The parent does both, so a killed trial leaves nothing.

use std::fs;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection};
use url::Url;

use super::{Host, Server};
use crate::order::QUEUE;

#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    pub server: Server,
    /// On SQL servers, that of an empty database.
    pub url: String,
    /// On Redis, each key must contain it. On RabbitMQ it is the queue, or Postrider's namespace.
    pub name: String,
}

/// The name of a further queue, for a row that has several.
pub fn numbered_queue(number: u64) -> String {
    format!("{QUEUE}-{number}")
}

impl Host {
    pub async fn create_place(&self) -> Result<Place> {
        let name = format!("bench{:08x}", postrider::Uuid::now_v7().as_u128() as u32);
        let url = match self.server {
            Server::Redis | Server::Rabbitmq | Server::None => self.url.clone(),
            Server::Postgres | Server::Mysql => {
                self.execute(format!("CREATE DATABASE {name}")).await?;
                let mut url = Url::parse(&self.url)?;
                url.set_path(&name);
                url.into()
            }
            Server::Sqlite => {
                let folder = self.sqlite_folder(&name);
                fs::create_dir(&folder)?;
                // An empty file is an empty database, so no system needs an option to create it.
                fs::write(format!("{folder}/bench.db"), "")?;
                format!("sqlite://{folder}/bench.db")
            }
        };
        Ok(Place { server: self.server, url, name })
    }

    pub async fn remove_place(
        &self,
        Place { name, .. }: &Place,
        numbered_queues: u64,
    ) -> Result<()> {
        match self.server {
            Server::Redis => self.remove_keys(name),
            Server::Postgres => self.execute(format!("DROP DATABASE {name} WITH (FORCE)")).await,
            Server::Mysql => self.execute(format!("DROP DATABASE {name}")).await,
            Server::Sqlite => Ok(fs::remove_dir_all(self.sqlite_folder(name))?),
            Server::Rabbitmq => self.remove_queues(name, numbered_queues).await,
            Server::None => Ok(()),
        }
    }

    fn sqlite_folder(&self, name: &str) -> String {
        format!("{}/{name}", self.url.trim_start_matches("sqlite://"))
    }

    async fn execute(&self, sql: String) -> Result<()> {
        let statement = sqlx::raw_sql(AssertSqlSafe(sql));
        if self.server == Server::Postgres {
            statement.execute(&mut PgConnection::connect(&self.url).await?).await?;
        } else {
            statement.execute(&mut MySqlConnection::connect(&self.url).await?).await?;
        }
        Ok(())
    }

    fn remove_keys(&self, name: &str) -> Result<()> {
        let mut redis = redis::Client::open(&*self.url)?.get_connection()?;
        let mut cursor = 0;
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(format!("*{name}*")).arg("COUNT").arg(10_000);
            let (next, keys): (u64, Vec<Vec<u8>>) = scan.query(&mut redis)?;
            if !keys.is_empty() {
                // UNLINK would free the memory during the next trial.
                redis::cmd("DEL").arg(keys).exec(&mut redis)?;
            }
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }

    /// AMQP cannot list queues, so this deletes each name that the trial may have used.
    async fn remove_queues(&self, name: &str, numbered_queues: u64) -> Result<()> {
        let connection = lapin::Connection::connect(&self.url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.queue_delete(name.into(), Default::default()).await?;
        for queue in (0..numbered_queues).map(numbered_queue).chain([QUEUE.into()]) {
            for role in ["", "postrider.dead.", "postrider.suspect.", "postrider.due."] {
                channel
                    .queue_delete(format!("{role}{name}|{queue}").into(), Default::default())
                    .await?;
            }
        }
        for role in ["", "postrider.bound."] {
            channel
                .exchange_delete(format!("{role}{name}|{QUEUE}").into(), Default::default())
                .await?;
        }
        Ok(connection.close(200, "done".into()).await?)
    }
}
