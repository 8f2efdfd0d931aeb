use std::sync::{Once, OnceLock};

use postrider_core::transport::{Address, Host, Namespace, TlsFiles};
use postrider_core::{Error, Result};
use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo,
    RedisConnectionInfo, TlsCertificates,
};

/// What the URL says.
pub struct Settings {
    /// The server, some nodes of its cluster, or its Sentinels.
    pub seeds: Vec<Place>,
    /// The nodes of the cluster, which are tried when no seed answers.
    pub peers: OnceLock<Vec<Place>>,
    pub sentinel: Option<Sentinel>,
    pub login: Login,
    pub namespace: Namespace,
    /// How many replicas must have a message before its publish succeeds.
    pub replicas: u32,
    pub allow_eviction: bool,
    pub warned_of_persistence: Once,
    tls: Option<TlsFiles>,
}

pub struct Sentinel {
    pub group: String,
    pub login: Login,
}

pub struct Login {
    pub user: Option<String>,
    password: Option<String>,
    database: u32,
}

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Tcp(Host),
    Socket(String),
}

impl Settings {
    pub fn read(mut address: Address) -> Result<Self> {
        let scheme = address.scheme().to_owned();
        let has_sentinel = scheme.ends_with("+sentinel");
        let server = address.server(if has_sentinel { 26379 } else { 6379 })?;
        let mut seeds: Vec<_> = server.hosts.into_iter().map(Place::Tcp).collect();
        let (mut sentinel, mut database) = (None, server.path.trim_end_matches('/').to_owned());
        if scheme == "redis+unix" {
            seeds = vec![Place::Socket(format!("/{database}"))];
            database = address.take("db")?.unwrap_or_default();
        } else if has_sentinel {
            let (group, number) = database.split_once('/').unwrap_or((&database, ""));
            if group.is_empty() {
                return Err(Error::invalid(
                    "a Sentinel URL names its group: `redis+sentinel://host/mymaster`",
                ));
            }
            let (user, password) =
                (address.take("sentinel_user")?, address.take("sentinel_password")?);
            sentinel = Some(Sentinel {
                group: group.into(),
                login: Login { user, password, database: 0 },
            });
            database = number.into();
        }
        let database = if database.is_empty() { Ok(0) } else { database.parse() };
        let database =
            database.map_err(|_| Error::invalid("the URL's database is not a number"))?;
        let settings = Self {
            seeds,
            peers: OnceLock::new(),
            sentinel,
            login: Login { user: server.user, password: server.password, database },
            tls: address.take_tls(scheme.starts_with("rediss"))?,
            namespace: address.take_namespace()?,
            replicas: address.take("replicas")?.unwrap_or(0),
            allow_eviction: address.take("allow_eviction")?.unwrap_or(false),
            warned_of_persistence: Once::new(),
        };
        address.finish().map(|()| settings)
    }

    pub fn connection_info(&self, place: &Place, login: &Login) -> Result<ConnectionInfo> {
        let unusable = |error| Error::invalid(format!("cannot use the URL's settings: {error}"));
        let address = match (place.clone(), &self.tls) {
            #[cfg(unix)]
            (Place::Socket(path), _) => ConnectionAddr::Unix(path.into()),
            #[cfg(not(unix))]
            (Place::Socket(_), _) => return Err(Error::invalid("this system has no Unix sockets")),
            (Place::Tcp(Host { name, port }), None) => ConnectionAddr::Tcp(name, port),
            (Place::Tcp(Host { name: host, port }), Some(_)) => {
                ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
            }
        };
        let mut redis = RedisConnectionInfo::default().set_db(login.database.into());
        if let Some(user) = &login.user {
            redis = redis.set_username(user);
        }
        if let Some(password) = &login.password {
            redis = redis.set_password(password);
        }
        let info = address.into_connection_info().map_err(unusable)?;
        let info = info
            .set_redis_settings(redis)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let Some(TlsFiles { authorities, identity, .. }) = self.tls.clone() else {
            return Ok(info);
        };

        // The driver asks rustls for the process's provider, and panics if a program has two and has
        // chosen neither. This fails, and changes nothing, if one has been chosen.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let client_tls =
            identity.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        let client =
            Client::build_with_tls(info, TlsCertificates { client_tls, root_cert: authorities });
        Ok(client.map_err(unusable)?.get_connection_info().clone())
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tcp(host) => host.fmt(f),
            Self::Socket(path) => write!(f, "{path:?}"),
        }
    }
}
