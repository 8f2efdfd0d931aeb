//! A claim moves messages to a list of their own, and deleting that list acks them.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::Result;
use async_trait::async_trait;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, Script, cmd};

use super::{Body, Claim, Store};
use crate::servers::Place;

pub struct Lists {
    redis: MultiplexedConnection,
    ready: String,
    claim_script: Script,
    claims_made: AtomicI64,
}

impl Lists {
    pub async fn open(place: Place) -> Result<Self> {
        let no_delay = TcpSettings::default().set_nodelay(true);
        let client = Client::open(place.url.into_connection_info()?.set_tcp_settings(no_delay))?;
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        Ok(Self {
            redis: client.get_multiplexed_async_connection_with_config(&config).await?,
            ready: place.name,
            claim_script: Script::new(include_str!("claim.lua")),
            claims_made: AtomicI64::new(0),
        })
    }

    fn held(&self, claim: i64) -> String {
        format!("{}:{claim}", self.ready)
    }
}

#[async_trait]
impl Store for Lists {
    async fn insert(&self, bodies: Vec<Body>) -> Result<()> {
        Ok(cmd("RPUSH").arg(&self.ready).arg(bodies).exec_async(&mut self.redis.clone()).await?)
    }

    async fn claim(&self, limit: usize) -> Result<Claim> {
        let number = self.claims_made.fetch_add(1, Relaxed);
        let mut call = self.claim_script.key(&self.ready);
        let bodies =
            call.key(self.held(number)).arg(limit).invoke_async(&mut self.redis.clone()).await?;
        Ok(Claim { bodies, receipts: vec![number] })
    }

    async fn ack(&self, claims: Vec<i64>) -> Result<()> {
        let lists: Vec<_> = claims.into_iter().map(|claim| self.held(claim)).collect();
        Ok(cmd("DEL").arg(lists).exec_async(&mut self.redis.clone()).await?)
    }

    async fn length(&self) -> Result<u64> {
        let mut lengths = redis::pipe();
        lengths.llen(&self.ready);
        for claim in 0..self.claims_made.load(Relaxed) {
            lengths.llen(self.held(claim));
        }
        Ok(lengths.query_async::<Vec<u64>>(&mut self.redis.clone()).await?.iter().sum())
    }
}
