//! The socket under lapin. Postrider opens it, so that it sees each frame before lapin does.

use std::io::{self};
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_util::{Stream, StreamExt};
use lapin::tcp::AsyncTcpStream;
use lapin::uri::AMQPUri;
use lapin::{Connection, ConnectionProperties};
use parking_lot::Mutex;
use postrider_core::transport::{Host, background};
use postrider_core::{Error, ErrorKind, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::codec::FramedRead;
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;

use super::repair::Repairer;

/// The broker's major and minor version.
pub type Version = (u32, u32);

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub struct Socket {
    stream: Box<dyn Duplex>,
    /// Set during the handshake. lapin keeps it to itself.
    pub version: Arc<OnceLock<Version>>,
    /// Ends the input, upon which lapin closes the socket.
    pub hang_up: CancellationToken,
}

/// Must be called in the background, whose reactor then serves the socket.
pub async fn open(host: &Host, tls: Option<&TlsConnector>) -> Result<Socket> {
    let (reader, writer) = tokio::io::split(connect(host, tls).await?);
    Ok(Socket::new(reader, writer))
}

pub async fn connect(host: &Host, tls: Option<&TlsConnector>) -> Result<Box<dyn Duplex>> {
    let unreachable = |error: io::Error| Error::unavailable(error.to_string());
    let tcp = TcpStream::connect((&*host.name, host.port)).await.map_err(unreachable)?;
    tcp.set_nodelay(true).map_err(unreachable)?;
    let Some(tls) = tls else { return Ok(Box::new(tcp)) };
    let name =
        host.name.clone().try_into().map_err(|_| Error::invalid("it is no valid host name"))?;
    let secured = tls.connect(name, tcp).await.map_err(|error| {
        let is_refusal = error.kind() == io::ErrorKind::InvalidData;
        let kind = if is_refusal { ErrorKind::Denied } else { ErrorKind::Unavailable };
        Error::new(
            kind,
            format!("TLS failed (is it a TLS port, and does it need a `ca_file`?): {error}"),
        )
    })?;
    Ok(Box::new(secured))
}

impl Socket {
    fn new(
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        let version = Arc::<OnceLock<Version>>::default();
        let frames =
            FramedRead::with_capacity(reader, Repairer { version: version.clone() }, 128 << 10);
        let hang_up = CancellationToken::new();
        let frames = frames.take_until(Box::pin(hang_up.clone().cancelled_owned()));
        let stream = Box::new(tokio::io::join(StreamReader::new(frames), writer));
        Self { stream, version, hang_up }
    }

    /// Heartbeats run in the background too, where no handler can hold them up.
    pub async fn hand_to_lapin(
        self,
        uri: AMQPUri,
        properties: ConnectionProperties,
    ) -> Result<lapin::Result<Connection>> {
        let tokio = Tokio::default().with_handle(background()?.clone());
        let runtime = Runtime::new(RuntimeParts::new(tokio.clone(), Timers(tokio)));
        let stream = Mutex::new(Some(self.stream.compat()));
        let once = async move |_, _| {
            let stream =
                stream.lock().take().ok_or(io::Error::from(io::ErrorKind::NotConnected))?;
            Ok(AsyncTcpStream::Plain(stream))
        };
        Ok(Connection::connector(uri, runtime, once, properties).await)
    }
}

/// lapin takes the socket's type from its reactor. This one names ours, and has tokio's timers.
#[derive(Clone, Debug)]
struct Timers(Tokio);

impl Reactor for Timers {
    type TcpStream = Compat<Box<dyn Duplex>>;
    type Sleep = tokio::time::Sleep;

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl futures_util::AsyncRead + futures_util::AsyncWrite + Send + Unpin + 'static>
    {
        Err::<Self::TcpStream, _>(io::ErrorKind::Unsupported.into())
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Self::TcpStream>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
