use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// A TCP proxy on loopback, whose connections can be cut, frozen or left half open.
pub struct Proxy {
    /// The port of each server, as its clients are to know it.
    pub ports: Vec<u16>,
    shared: Arc<Shared>,
    _listeners: Vec<AbortOnDropHandle<()>>,
}

/// What a [`Proxy`] does with its connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Line {
    /// It passes everything on.
    #[default]
    Open,
    /// It closes them, and each new one too.
    Cut,
    /// It holds all bytes back.
    Frozen,
}

#[derive(Default)]
struct Shared {
    line: watch::Sender<Line>,
    /// It strands the connections that were made before it fires.
    strand: Mutex<CancellationToken>,
    last_words: Mutex<Option<&'static [u8]>>,
    connections: AtomicUsize,
}

impl Proxy {
    /// Stands in front of the servers at these `host:port` addresses.
    pub async fn start(servers: impl IntoIterator<Item = String>) -> Self {
        let (shared, mut ports, mut listeners) = (Arc::<Shared>::default(), vec![], vec![]);
        for server in servers {
            let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
            ports.push(listener.local_addr().expect("its address").port());
            let listening = tokio::spawn(shared.clone().listen(listener, server));
            listeners.push(AbortOnDropHandle::new(listening));
        }
        Self { ports, shared, _listeners: listeners }
    }

    /// Changes what it does, from now on.
    pub fn set(&self, line: Line) {
        self.shared.line.send_replace(line);
    }

    /// Leaves the present connections half open, as a firewall does that has forgotten them: nothing
    /// passes ever again, and neither end is told. New connections work.
    pub fn strand(&self) {
        std::mem::take(&mut *self.shared.strand.lock()).cancel();
    }

    /// The next request that holds `words` reaches the server. Then the line is cut, as its answer
    /// comes.
    pub fn cut_after(&self, words: &'static str) {
        *self.shared.last_words.lock() = Some(words.as_bytes());
    }

    /// How many connections its clients keep open.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::Relaxed)
    }
}

impl Shared {
    async fn listen(self: Arc<Self>, listener: TcpListener, server: String) {
        let mut carriers = tokio::task::JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            while carriers.try_join_next().is_some() {}
            let (shared, server) = (self.clone(), server.clone());
            carriers.spawn(async move {
                shared.connections.fetch_add(1, Ordering::Relaxed);
                let left = shared.carry(client, &server).await;
                shared.connections.fetch_sub(1, Ordering::Relaxed);
                // The server is not told that a stranded client has gone.
                if let Ok(Some(mut server)) = left {
                    discard(&mut server).await;
                }
            });
        }
    }

    /// Returns when the client's end is closed; with the server's, if that was stranded.
    async fn carry(&self, mut client: TcpStream, server: &str) -> io::Result<Option<TcpStream>> {
        let (stranded, mut line) = (self.strand.lock().clone(), self.line.subscribe());
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let is_doomed = Mutex::new(false);
        let on_request = |bytes: &[u8]| {
            let is_said = |words: &mut &[u8]| bytes.windows(words.len()).any(|part| part == *words);
            *is_doomed.lock() |= self.last_words.lock().take_if(is_said).is_some();
        };
        let on_answer = |_: &[u8]| {
            if *is_doomed.lock() {
                self.line.send_replace(Line::Cut);
            }
        };
        tokio::select! {
            biased;
            () = stranded.cancelled() => {}
            _ = line.wait_for(|line| *line == Line::Cut) => return Ok(None),
            ended = self.pump(from_client, to_server, on_request) => return ended.map(|()| None),
            ended = self.pump(from_server, to_client, on_answer) => return ended.map(|()| None),
        }
        discard(&mut client).await;
        Ok(Some(server))
    }

    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        overhear: impl Fn(&[u8]),
    ) -> io::Result<()> {
        let (mut buffer, mut line) = (vec![0; 64 << 10], self.line.subscribe());
        loop {
            let read = from.read(&mut buffer).await;
            overhear(&buffer[..*read.as_ref().unwrap_or(&0)]);
            let line =
                *line.wait_for(|line| *line != Line::Frozen).await.map_err(io::Error::other)?;
            match (read?, line) {
                (0, _) | (_, Line::Cut) => return Ok(()),
                (length, _) => to.write_all(&buffer[..length]).await?,
            }
        }
    }
}

async fn discard(stream: &mut TcpStream) {
    let _ = tokio::io::copy(stream, &mut tokio::io::sink()).await;
}
