//! A connection that is made again when it is next needed.
//!
//! lapin's own recovery stays off: it gives up in the end, and never restores a closed channel.

mod repair;
mod socket;
pub mod tls;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use lapin::uri::AMQPUri;
use lapin::{Channel, Connection, ConnectionProperties};
use parking_lot::Mutex;
use postrider_core::transport::{Host, in_background};
use postrider_core::{Error, ErrorKind, Result};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use self::socket::{Version, connect};
use crate::error::{ACCESS_REFUSED, NOT_ALLOWED, convert, reply_code};
use crate::settings::Settings;
use crate::topology::Need;

/// How long each host gets to accept a connection, and to take leave of one.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// How many channels are kept for reuse.
const SPARE_CHANNELS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Control,
    Publisher,
    Consumer,
}

pub struct Link {
    settings: Arc<Settings>,
    role: Role,
    heartbeat: u16,
    current: Mutex<Option<Arc<Live>>>,
    /// Held while connecting. It holds the host to try first, or `None` once closed.
    next_host: tokio::sync::Mutex<Option<usize>>,
}

/// One connection, and what is known for as long as it lasts.
pub struct Live {
    pub connection: Connection,
    pub version: Version,
    hang_up: CancellationToken,
    confirms: bool,
    spare: Mutex<Vec<Channel>>,
    /// What has been seen to exist, or to work, and when.
    pub known: Mutex<HashMap<Need, Instant>>,
    /// How many of the next messages go one at a time, to find one that closes the channel.
    pub careful: AtomicUsize,
    /// The queues that have lately refused a message, and since when.
    pub nacking: Mutex<HashMap<String, Instant>>,
}

impl Link {
    pub fn new(settings: Arc<Settings>, role: Role, heartbeat: u16) -> Arc<Self> {
        let (current, next_host) = (Mutex::default(), Some(0).into());
        Arc::new(Self { settings, role, heartbeat, current, next_host })
    }

    pub async fn live(self: &Arc<Self>) -> Result<Arc<Live>> {
        match self.connected() {
            Some(live) => Ok(live),
            None => in_background(self.clone().reconnect()).await,
        }
    }

    pub async fn close(&self) {
        *self.next_host.lock().await = None;
        let Some(live) = self.current.lock().take() else { return };
        if !live.connection.status().blocked() {
            let _ = timeout(HANDSHAKE_TIMEOUT, live.connection.close(200, "closed".into())).await;
        }
        // lapin would wait for ever for a broker that does not answer.
        live.hang_up.cancel();
    }

    fn connected(&self) -> Option<Arc<Live>> {
        self.current.lock().clone().filter(|live| live.connection.status().connected())
    }

    async fn reconnect(self: Arc<Self>) -> Result<Arc<Live>> {
        let hosts = &self.settings.hosts;
        // Callers that pile up behind a slow attempt give up, and do not each make their own.
        let busy = || Error::unavailable("cannot connect to RabbitMQ: no host has answered yet");
        let mut next_host =
            timeout(HANDSHAKE_TIMEOUT, self.next_host.lock()).await.map_err(|_| busy())?;
        let first = next_host.ok_or_else(Error::closed)?;
        if let Some(live) = self.connected() {
            return Ok(live);
        }
        let mut causes = Vec::new();
        for (index, host) in hosts.iter().enumerate().cycle().skip(first).take(hosts.len()) {
            let silent = |_| Err(Error::unavailable("no answer, so it may not be an AMQP port"));
            match timeout(HANDSHAKE_TIMEOUT, self.open(host)).await.unwrap_or_else(silent) {
                Ok(live) => {
                    *next_host = Some(index);
                    return Ok(self.current.lock().insert(Arc::new(live)).clone());
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    causes.push(format!("{host}: {error}"));
                }
                Err(error) => {
                    return Err(error.context(format_args!("cannot connect to RabbitMQ at {host}")));
                }
            }
        }
        Err(Error::unavailable(format!("cannot connect to RabbitMQ at {}", causes.join("; "))))
    }

    async fn open(&self, host: &Host) -> Result<Live> {
        let settings = &self.settings;
        let mut uri = AMQPUri { vhost: settings.vhost.clone(), ..AMQPUri::default() };
        uri.authority.userinfo.username.clone_from(&settings.user);
        uri.authority.userinfo.password.clone_from(&settings.password);
        uri.query.heartbeat = Some(self.heartbeat);
        uri.query.auth_mechanism = "external".parse().ok().filter(|_| settings.external_login);
        let name =
            format!("{} {}", settings.connection_name, format!("{:?}", self.role).to_lowercase());
        let properties = ConnectionProperties::default().with_connection_name(name.into());

        let socket = socket::open(host, settings.tls.as_ref()).await?;
        let (version, hang_up) = (socket.version.clone(), socket.hang_up.clone());
        // The handshake may be given up, and lapin would go on waiting for it.
        let hang_up = hang_up.drop_guard();
        let connection =
            socket.hand_to_lapin(uri, properties).await?.map_err(|e| self.explain(e))?;
        let (spare, known, careful, nacking) = Default::default();
        let (version, confirms) =
            (version.get().copied().unwrap_or_default(), self.role == Role::Publisher);
        let hang_up = hang_up.disarm();
        Ok(Live { connection, version, hang_up, confirms, spare, known, careful, nacking })
    }

    fn explain(&self, error: lapin::Error) -> Error {
        let Settings { user, vhost, external_login, tls, .. } = &*self.settings;
        let cause = match reply_code(&error) {
            Some(ACCESS_REFUSED) if *external_login => "the client certificate is no user's".into(),
            Some(ACCESS_REFUSED) => format!(
                "the password for the user {user:?} is wrong, or that user may not log in from \
                 here (in a URL, write `%` in a password as `%25`)"
            ),
            Some(NOT_ALLOWED) => {
                format!("the virtual host {vhost:?} cannot be used ({})", convert(error))
            }
            Some(_) => return convert(error),
            None => {
                let hint = if tls.is_some() {
                    "wants a client certificate"
                } else {
                    "is not for plain AMQP"
                };
                return Error::unavailable(format!(
                    "the handshake failed, perhaps as the port {hint}: {error}"
                ));
            }
        };
        Error::new(ErrorKind::Denied, cause)
    }
}

impl Live {
    /// A channel that nothing else uses. A refusal closes a channel, and harms no other's work.
    pub async fn channel(&self) -> Result<Channel> {
        let spare = self.spare.lock().pop();
        if let Some(channel) = spare.filter(|channel| channel.status().connected()) {
            return Ok(channel);
        }
        let channel = self.connection.create_channel().await.map_err(convert)?;
        if self.confirms {
            channel.confirm_select(Default::default()).await.map_err(convert)?;
        }
        Ok(channel)
    }

    /// Takes back a channel that has nothing in flight.
    pub fn reuse(&self, channel: Channel) {
        let mut spare = self.spare.lock();
        if channel.status().connected() && spare.len() < SPARE_CHANNELS {
            spare.push(channel);
        }
    }
}
