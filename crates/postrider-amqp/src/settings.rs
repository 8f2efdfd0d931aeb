use std::str::FromStr;

use postrider_core::transport::{Address, Host, Namespace};
use postrider_core::{Error, Result};
use tokio_rustls::TlsConnector;

use crate::admin::management::Endpoint;
use crate::link::tls;

/// What the URL says.
pub struct Settings {
    pub hosts: Vec<Host>,
    pub user: String,
    pub password: String,
    /// Whether the client certificate alone says who the user is.
    pub external_login: bool,
    pub vhost: String,
    pub tls: Option<TlsConnector>,
    pub namespace: Namespace,
    pub connection_name: String,
    /// In seconds, for the connections that hold no messages.
    pub heartbeat: u16,
    pub declare: Declare,
    pub queue_type: QueueType,
    pub dead_letters: DeadLetters,
    pub management: Option<Endpoint>,
}

/// How much of what is missing on the broker is created.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Declare {
    /// Each thing, when it is first needed.
    Needed,
    /// All that a worker may ever need, as it starts: to prepare for accounts that use `Nothing`.
    All,
    Nothing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QueueType {
    Quorum,
    Classic,
}

/// Where workers put them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeadLetters {
    Own,
    EasyNetQ,
}

impl Settings {
    pub fn read(mut address: Address) -> Result<Self> {
        let is_secure = address.scheme() == "amqps";
        let server = address.server(if is_secure { 5671 } else { 5672 })?;
        let files = address.take_tls(is_secure)?;
        let has_identity = files.as_ref().is_some_and(|files| files.identity.is_some());
        let settings = Self {
            external_login: has_identity && server.user.is_none(),
            management: address
                .take("management")?
                .or_else(|| Endpoint::beside(server.hosts.first()?, is_secure)),
            hosts: server.hosts,
            user: server.user.unwrap_or_else(|| "guest".into()),
            password: server.password.unwrap_or_else(|| "guest".into()),
            // By the standard `amqp://host/` is the empty virtual host, which nobody means.
            vhost: if server.path.is_empty() { "/".into() } else { server.path },
            tls: files.as_ref().map(tls::connector).transpose()?,
            namespace: address.take_namespace()?,
            connection_name: address.take("connection_name")?.unwrap_or_else(program_name),
            heartbeat: address.take("heartbeat")?.map_or(10, std::num::NonZero::get),
            declare: address.take("declare")?.unwrap_or(Declare::Needed),
            dead_letters: address.take("dead_letters")?.unwrap_or(DeadLetters::Own),
            queue_type: address.take("queue_type")?.unwrap_or(QueueType::Quorum),
        };
        address.finish()?;
        if settings.vhost.len() > 255 {
            return Err(Error::invalid("the virtual host's name is longer than 255 bytes"));
        }
        Ok(settings)
    }
}

fn program_name() -> String {
    let program = std::env::current_exe().unwrap_or_default();
    format!("{}[{}]", program.file_name().unwrap_or_default().display(), std::process::id())
}

impl FromStr for Declare {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_ascii_lowercase() {
            "needed" => Ok(Self::Needed),
            "all" => Ok(Self::All),
            "none" => Ok(Self::Nothing),
            _ => Err("expected `needed`, `all` or `none`"),
        }
    }
}

impl FromStr for DeadLetters {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_ascii_lowercase() {
            "postrider" => Ok(Self::Own),
            "easynetq" => Ok(Self::EasyNetQ),
            _ => Err("expected `postrider` or `easynetq`"),
        }
    }
}

impl FromStr for QueueType {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_ascii_lowercase() {
            "quorum" => Ok(Self::Quorum),
            "classic" => Ok(Self::Classic),
            _ => Err("expected `quorum` or `classic`"),
        }
    }
}
