//! Asks RabbitMQ's management API for what AMQP cannot tell.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use http_body_util::{BodyExt, Empty};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use postrider_core::transport::{Host, TlsFiles};
use postrider_core::{BoxError, Bytes, Error, ErrorKind, Result, UnixMillis};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::link::{connect, tls};
use crate::settings::Settings;

const PATIENCE: Duration = Duration::from_secs(10);

/// Where the API is.
#[derive(Clone)]
pub struct Endpoint {
    host: Host,
    is_secure: bool,
    /// What comes before `/api`.
    path: String,
}

#[derive(Deserialize)]
pub struct Queue {
    name: String,
    pub durable: bool,
    pub exclusive: bool,
    pub messages_unacknowledged: Option<u64>,
    /// In seconds. Only a classic queue has it, and an empty one may give any text.
    #[serde(default)]
    head_message_timestamp: serde_json::Value,
}

#[derive(Deserialize)]
pub struct Bound {
    pub source: String,
    pub destination: String,
    pub destination_type: String,
    pub routing_key: String,
}

impl Queue {
    pub fn oldest(&self) -> Option<UnixMillis> {
        self.head_message_timestamp.as_u64().map(|seconds| UnixMillis(seconds.saturating_mul(1000)))
    }
}

impl Endpoint {
    /// A broker on AMQP's usual port has its API on the usual one too. For any other there is no
    /// telling, and the password is not sent on a guess.
    pub fn beside(host: &Host, is_secure: bool) -> Option<Self> {
        let (usual, port) = if is_secure { (5671, 15671) } else { (5672, 15672) };
        (host.port == usual).then(|| Self {
            host: Host { name: host.name.clone(), port },
            is_secure,
            path: String::new(),
        })
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a URL such as `http://host:15672`";
        let uri: Uri = url.parse().map_err(|_| EXPECTED)?;
        let (is_secure, usual) = match uri.scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => return Err(EXPECTED),
        };
        let name = uri.host().ok_or(EXPECTED)?.trim_matches(['[', ']']).into();
        let path = uri.path().trim_end_matches('/').trim_end_matches("/api").into();
        Ok(Self { host: Host { name, port: uri.port_u16().unwrap_or(usual) }, is_secure, path })
    }
}

/// Every queue of the virtual host, by the broker's name for it.
pub async fn queues(settings: &Settings) -> Result<HashMap<String, Queue>> {
    let columns = "name,durable,exclusive,messages_unacknowledged,head_message_timestamp";
    let queues: Vec<Queue> =
        get(settings, &format!("queues/{}?columns={columns}", vhost(settings))).await?;
    Ok(queues.into_iter().map(|queue| (queue.name.clone(), queue)).collect())
}

pub async fn bindings(settings: &Settings) -> Result<Vec<Bound>> {
    get(settings, &format!("bindings/{}", vhost(settings))).await
}

/// Each alarm, with its node.
pub async fn alarms(settings: &Settings) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Node {
        name: String,
        #[serde(default)]
        mem_alarm: bool,
        #[serde(default)]
        disk_free_alarm: bool,
    }
    let nodes: Vec<Node> = get(settings, "nodes?columns=name,mem_alarm,disk_free_alarm").await?;
    let alarms = nodes.iter().flat_map(|node| {
        let raised = [node.mem_alarm.then_some("memory"), node.disk_free_alarm.then_some("disk")];
        raised.into_iter().flatten().map(|kind| format!("{kind} on {}", node.name))
    });
    Ok(alarms.collect())
}

fn vhost(settings: &Settings) -> impl std::fmt::Display {
    utf8_percent_encode(&settings.vhost, NON_ALPHANUMERIC)
}

async fn get<T: DeserializeOwned>(settings: &Settings, resource: &str) -> Result<T> {
    let cannot = |cause: &dyn std::fmt::Display| {
        let advice = "enable the plugin `rabbitmq_management`, and name it in the URL as `?management=http://host:15672`";
        Error::new(
            ErrorKind::Unsupported,
            format!(
                "only RabbitMQ's management API can list queues and bindings, and {cause}; {advice}"
            ),
        )
    };
    let endpoint =
        settings.management.as_ref().ok_or_else(|| cannot(&"its address is not known"))?;
    let answer = tokio::time::timeout(PATIENCE, fetch(settings, endpoint, resource)).await;
    let read = answer
        .unwrap_or_else(|_| Err("no answer".into()))
        .and_then(|json| Ok(serde_json::from_slice(&json)?));
    read.map_err(|error| cannot(&format_args!("it failed at {} ({error})", endpoint.host)))
}

async fn fetch(
    settings: &Settings,
    endpoint: &Endpoint,
    resource: &str,
) -> Result<Bytes, BoxError> {
    let tls = match (endpoint.is_secure, &settings.tls) {
        (false, _) => None,
        (true, Some(tls)) => Some(tls.clone()),
        (true, None) => Some(tls::connector(&TlsFiles::default())?),
    };
    let stream = TokioIo::new(connect(&endpoint.host, tls.as_ref()).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    // It ends when the sender is dropped.
    tokio::spawn(connection);
    let login = BASE64_STANDARD.encode(format!("{}:{}", settings.user, settings.password));
    let request = Request::get(format!("{}/api/{resource}", endpoint.path))
        .header(HOST, endpoint.host.to_string())
        .header(AUTHORIZATION, format!("Basic {login}"));
    let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
    match response.status() {
        StatusCode::OK => Ok(response.into_body().collect().await?.to_bytes()),
        StatusCode::UNAUTHORIZED => {
            Err(format!("the user {:?} needs the tag `monitoring`", settings.user).into())
        }
        status => Err(status.to_string().into()),
    }
}
