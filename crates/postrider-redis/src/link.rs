//! Gets a command to the server that has its keys, and never sends it twice.
//!
//! The driver's own cluster client repeats a command whose answer was lost. A repeated fetch would
//! strand messages, and a repeated publish would hide its doubt, so redirections are followed here.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use postrider_core::transport::{CALL_TIMEOUT, Host, Outage};
use postrider_core::{Error, ErrorKind, Result};
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionInfo, FromRedisValue, RedisResult, Value, cmd,
};

use crate::error::{calls_for_reconnect, convert};
use crate::health;
use crate::scripts::Script;
use crate::settings::{Place, Sentinel, Settings};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A server that takes longer is taken for dead. The driver's default of 500 ms is far too short.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

/// One connection to each server in use. They are driven by the runtime that first needs them.
pub struct Link {
    settings: Arc<Settings>,
    outage: Arc<Outage>,
    known: Mutex<Known>,
    connecting: tokio::sync::Mutex<()>,
    next_seed: AtomicUsize,
    is_closed: AtomicBool,
}

#[derive(Default)]
struct Known {
    /// The server for keys that have not been redirected.
    home: Option<Arc<Node>>,
    /// In a cluster: the node for each hash tag, and the nodes by address.
    owners: HashMap<String, Arc<Node>>,
    nodes: HashMap<Place, Arc<Node>>,
}

/// A connection that has been checked. It is multiplexed, so it needs no pool.
pub struct Node {
    pub place: Place,
    pub is_cluster: bool,
    connection: MultiplexedConnection,
}

impl Link {
    pub fn new(settings: &Arc<Settings>, outage: &Arc<Outage>) -> Self {
        let (known, connecting, next_seed, is_closed) = Default::default();
        Self {
            settings: settings.clone(),
            outage: outage.clone(),
            known,
            connecting,
            next_seed,
            is_closed,
        }
    }

    /// Runs a command whose keys share the hash tag of `key`. `script` is loaded if it is missing.
    pub async fn call<T: FromRedisValue>(
        &self,
        key: &str,
        command: &Cmd,
        script: Option<&Script>,
    ) -> Result<T> {
        Ok(self.call_on(key, command, script).await?.0)
    }

    /// Also returns the node that answered.
    pub async fn call_on<T: FromRedisValue>(
        &self,
        key: &str,
        command: &Cmd,
        script: Option<&Script>,
    ) -> Result<(T, Arc<Node>)> {
        let started = Instant::now();
        let answer = self.follow(key, command, script).await;
        self.outage
            .note(started, !answer.as_ref().is_err_and(|e| e.kind() == ErrorKind::Unavailable));
        let (value, node) = answer?;
        Ok((read(value)?, node))
    }

    /// Runs a command that has no keys on one node.
    pub async fn call_node<T: FromRedisValue>(&self, node: &Arc<Node>, command: &Cmd) -> Result<T> {
        read(self.send(node, command).await.map_err(|error| convert(&error))?)
    }

    /// The server, or each master of the cluster that has slots.
    pub async fn every_node(&self) -> Result<Vec<Arc<Node>>> {
        let home = self.home().await?;
        if !home.is_cluster {
            return Ok(vec![home]);
        }
        let (listing, mut nodes): (String, _) =
            (self.call_node(&home, cmd("CLUSTER").arg("NODES")).await?, Vec::new());
        for line in listing.lines().filter(|line| line.split(' ').count() > 8) {
            nodes.push(self.node(place_in(line).unwrap_or_else(|| home.place.clone())).await?);
        }
        Ok(nodes)
    }

    /// Waits until enough replicas have what was written through `node`.
    pub async fn await_replicas(&self, node: &Arc<Node>) -> Result<()> {
        let wanted = self.settings.replicas;
        if wanted == 0 {
            return Ok(());
        }
        let mut error =
            Error::unavailable(format!("the message has not reached {wanted} replicas"));
        // Giving up stores it again, so this waits for nearly as long as the runtime does.
        for _ in 0..CALL_TIMEOUT.as_secs() / 6 {
            match self.send(node, cmd("WAIT").arg(wanted).arg(5500)).await {
                Ok(Value::Int(count)) if count >= wanted.into() => return Ok(()),
                Ok(_) => {}
                Err(failure) => {
                    error = convert(&failure);
                    break;
                }
            }
        }
        // Another server may be the master by now.
        self.forget(node);
        Err(error.with_unknown_outcome())
    }

    pub async fn home(&self) -> Result<Arc<Node>> {
        if let Some(home) = self.known.lock().home.clone() {
            return Ok(home);
        }
        let _connecting = self.turn().await?;
        if let Some(home) = self.known.lock().home.clone() {
            return Ok(home);
        }
        let Settings { seeds, peers, .. } = &*self.settings;
        let seeds: Vec<_> = seeds.iter().chain(peers.get().into_iter().flatten()).collect();
        let (mut causes, mut refusal) = (Vec::new(), None);
        for _ in &seeds {
            let seed = seeds[self.next_seed.fetch_add(1, Ordering::Relaxed) % seeds.len()];
            let place = match &self.settings.sentinel {
                Some(sentinel) => self.ask_sentinel(seed, sentinel).await,
                None => Ok(seed.clone()),
            };
            match async { self.node(place?).await }.await {
                Ok(node) => return Ok(self.known.lock().home.insert(node).clone()),
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    causes.push(error.to_string())
                }
                Err(error) => refusal = Some(error),
            }
        }
        Err(refusal.unwrap_or_else(|| Error::unavailable(causes.join("; "))))
    }

    /// Learns the cluster's nodes, and checks each that answers.
    pub async fn meet_cluster(&self) -> Result<()> {
        // An account that may not ask makes do with the URL's nodes.
        let listing: String =
            self.call("", cmd("CLUSTER").arg("NODES"), None).await.unwrap_or_default();
        let places = listing.lines().filter_map(place_in);
        let peers = self.settings.peers.get_or_init(|| places.collect());
        let met =
            futures_util::future::join_all(peers.iter().map(|place| self.node(place.clone())))
                .await;
        met.into_iter()
            .filter_map(Result::err)
            .find(|error| error.kind() == ErrorKind::Refused)
            .map_or(Ok(()), Err)
    }

    pub fn forget(&self, node: &Arc<Node>) {
        let mut known = self.known.lock();
        known.home.take_if(|home| Arc::ptr_eq(home, node));
        known.owners.retain(|_, owner| !Arc::ptr_eq(owner, node));
        known.nodes.retain(|_, other| !Arc::ptr_eq(other, node));
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        *self.known.lock() = Known::default();
    }

    async fn follow(
        &self,
        key: &str,
        command: &Cmd,
        script: Option<&Script>,
    ) -> Result<(Value, Arc<Node>)> {
        let owner = self.known.lock().owners.get(key).cloned();
        let mut node = match owner {
            Some(owner) => owner,
            None => self.home().await?,
        };
        // Both of these errors say that nothing ran.
        for _ in 0..4 {
            let error = match self.send(&node, command).await {
                Ok(value) => return Ok((value, node)),
                Err(error) => error,
            };
            match (error.code(), error.redirect_node(), script) {
                (Some("MOVED"), Some((address, _)), _) => {
                    node = self.redirect(key, &node, address).await?
                }
                (Some("NOSCRIPT"), _, Some(script)) => {
                    self.send(&node, &script.load()).await.map_err(|error| convert(&error))?;
                }
                (None, ..) => return Err(convert(&error).with_unknown_outcome()),
                _ => return Err(convert(&error)),
            }
        }
        Err(Error::unavailable("the cluster keeps redirecting"))
    }

    async fn send(&self, node: &Arc<Node>, command: &Cmd) -> RedisResult<Value> {
        // A caller that stops waiting has met a slow connection too.
        let mut guard = ForgetOnDrop(Some((self, node, Instant::now())));
        let answer = match node.connection.clone().send_packed_command(command).await {
            Ok(Value::ServerError(error)) => Err(error.into()),
            other => other,
        };
        if !answer.as_ref().is_err_and(calls_for_reconnect) {
            guard.0 = None;
        }
        answer
    }

    async fn redirect(&self, key: &str, from: &Node, address: &str) -> Result<Arc<Node>> {
        let parsed =
            address.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
        let place = match (parsed, &from.place) {
            (Some(("", port)), Place::Tcp(same)) => Host { name: same.name.clone(), port },
            (Some((name, port)), _) => Host { name: name.into(), port },
            (None, _) => return Err(Error::unavailable(format!("Redis redirects to {address:?}"))),
        };
        let _connecting = self.turn().await?;
        let node = self.node(Place::Tcp(place)).await?;
        let owners = &mut self.known.lock().owners;
        // Names with placeholders have no end, and forgetting costs only a redirection.
        if owners.len() >= 100_000 {
            owners.clear();
        }
        owners.insert(key.into(), node.clone());
        Ok(node)
    }

    /// Callers that pile up behind a slow attempt give up, and do not each make their own.
    async fn turn(&self) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(Error::closed());
        }
        let turn = tokio::time::timeout(CONNECT_TIMEOUT, self.connecting.lock()).await;
        turn.map_err(|_| Error::unavailable("cannot connect to Redis: no server has answered yet"))
    }

    async fn node(&self, place: Place) -> Result<Arc<Node>> {
        if let Some(node) = self.known.lock().nodes.get(&place) {
            return Ok(node.clone());
        }
        let opened = self.open(&place).await;
        let (connection, is_cluster) = opened
            .map_err(|error| error.context(format_args!("cannot use the server at {place}")))?;
        let node = Arc::new(Node { place: place.clone(), is_cluster, connection });
        self.known.lock().nodes.insert(place, node.clone());
        Ok(node)
    }

    async fn open(&self, place: &Place) -> Result<(MultiplexedConnection, bool)> {
        let info = self.settings.connection_info(place, &self.settings.login)?;
        let mut connection = connect(info, RESPONSE_TIMEOUT).await.map_err(|e| convert(&e))?;
        let info: String =
            cmd("INFO").query_async(&mut connection).await.map_err(|e| convert(&e))?;
        Ok((connection, health::judge(&info, &self.settings)?))
    }

    async fn ask_sentinel(
        &self,
        place: &Place,
        Sentinel { group, login }: &Sentinel,
    ) -> Result<Place> {
        let info = self.settings.connection_info(place, login)?;
        let asking = async {
            let mut connection = connect(info, CONNECT_TIMEOUT).await?;
            cmd("SENTINEL")
                .arg("GET-MASTER-ADDR-BY-NAME")
                .arg(group)
                .query_async(&mut connection)
                .await
        };
        let answer: Option<(String, u16)> = asking.await.map_err(|error| {
            convert(&error).context(format_args!("cannot ask the Sentinel at {place}"))
        })?;
        let unknown = || {
            Error::new(
                ErrorKind::Refused,
                format!("the Sentinel at {place} knows no group {group:?}"),
            )
        };
        answer.map(|(name, port)| Place::Tcp(Host { name, port })).ok_or_else(unknown)
    }
}

/// Where the node on a line of `CLUSTER NODES` listens, if it knows.
fn place_in(line: &str) -> Option<Place> {
    let (name, port) = line.split([' ', '@']).nth(1)?.rsplit_once(':')?;
    (!name.is_empty()).then_some(Place::Tcp(Host { name: name.into(), port: port.parse().ok()? }))
}

fn read<T: FromRedisValue>(value: Value) -> Result<T> {
    T::from_redis_value(value).map_err(|error| {
        Error::new(ErrorKind::Refused, format!("Redis gave an unexpected answer: {error}"))
            .with_unknown_outcome()
    })
}

async fn connect(info: ConnectionInfo, wait: Duration) -> RedisResult<MultiplexedConnection> {
    let timeouts = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(wait));
    Client::open(info)?.get_multiplexed_async_connection_with_config(&timeouts).await
}

/// Forgets a connection when it is dropped, unless it has been cleared.
struct ForgetOnDrop<'a>(Option<(&'a Link, &'a Arc<Node>, Instant)>);

impl Drop for ForgetOnDrop<'_> {
    fn drop(&mut self) {
        if let Some((link, node, since)) = self.0 {
            link.forget(node);
            link.outage.note(since, false);
        }
    }
}
