use postrider_core::transport::Address;
use postrider_core::{Error, ErrorKind, Result};
use postrider_memory::MemoryTransport;
use postrider_runtime::{Bus, Config};

/// Connects to the transport that the URL names.
///
/// | URL | Feature |
/// |---|---|
/// | `memory://`, a new broker in this process each time | |
/// | `sqlite://bus.db`, `sqlite:///var/lib/shop/bus.db` | `sqlite` |
/// | `postgres://user:password@host/database` | `postgres` |
/// | `mysql://user:password@host/database`, `mariadb://..` | `mysql` |
/// | `amqp://user:password@host/vhost`, `amqps://..` | `amqp` |
/// | `redis://host/0`, `rediss://..`, `redis+unix:///path`, `redis+sentinel://hosts/group` | `redis` |
///
/// Each takes `?namespace=name`, which keeps environments on one server apart.
pub async fn connect(url: impl AsRef<str>) -> Result<Bus> {
    open(Address::parse(url.as_ref())?).await
}

/// Like [`connect`], but it fails where that would create a file or tables, or migrate them. It is for
/// tools, where a mistyped URL must leave nothing behind.
pub async fn connect_existing(url: impl AsRef<str>) -> Result<Bus> {
    open(Address::parse(url.as_ref())?.existing()).await
}

async fn open(mut address: Address) -> Result<Bus> {
    match address.scheme() {
        "memory" => {
            address.take_namespace()?;
            address.finish()?;
            Ok(Bus::from_transport(MemoryTransport::new()))
        }
        #[cfg(feature = "amqp")]
        "amqp" | "amqps" => Ok(Bus::from_transport(postrider_amqp::connect(address).await?)),
        #[cfg(feature = "redis")]
        "redis" | "rediss" | "redis+unix" | "redis+sentinel" | "rediss+sentinel" => {
            Ok(Bus::from_transport(postrider_redis::connect(address).await?))
        }
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => {
            Ok(Bus::from_transport(postrider_sql::connect_postgres(address).await?))
        }
        #[cfg(feature = "mysql")]
        "mysql" | "mariadb" => {
            Ok(Bus::from_transport(postrider_sql::connect_mysql(address).await?))
        }
        #[cfg(feature = "sqlite")]
        "sqlite" => Ok(Bus::from_transport(postrider_sql::connect_sqlite(address).await?)),
        scheme => Err(no_transport(scheme)),
    }
}

/// Connects to the transport that the configuration names. The bus's workers follow the rest of it.
pub async fn connect_with(config: &Config) -> Result<Bus> {
    Ok(connect(config.full_url()?).await?.configure(config))
}

/// Each scheme, and the feature that it needs.
const SCHEMES: [(&str, &str); 13] = [
    ("memory", ""),
    ("sqlite", "sqlite"),
    ("postgres", "postgres"),
    ("postgresql", "postgres"),
    ("mysql", "mysql"),
    ("mariadb", "mysql"),
    ("amqp", "amqp"),
    ("amqps", "amqp"),
    ("redis", "redis"),
    ("rediss", "redis"),
    ("redis+unix", "redis"),
    ("redis+sentinel", "redis"),
    ("rediss+sentinel", "redis"),
];

fn no_transport(scheme: &str) -> Error {
    let Some((_, feature)) = SCHEMES.iter().find(|(known, _)| *known == scheme) else {
        let known = SCHEMES.map(|(known, _)| known);
        return Error::invalid(postrider_syntax::unknown("URL scheme", scheme, &known));
    };
    let cause = format!("`{scheme}://` needs the feature `{feature}` of the crate `postrider`");
    Error::new(ErrorKind::Unsupported, cause)
}
