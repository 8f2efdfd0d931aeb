//! A TCP proxy that adds latency but does not limit bandwidth. It uses threads, because tokio's
//! timers round up to whole milliseconds.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use url::Url;

use super::{Place, Server};

/// The same place, a `round_trip` further away, for as long as this process lives.
pub fn behind_delaying_proxy(place: &Place, round_trip: Duration) -> Result<Place> {
    let mut url = Url::parse(&place.url)?;
    let server_addresses = url.socket_addrs(|| default_port(place.server))?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    url.set_host(Some("127.0.0.1"))?;
    url.set_port(Some(listener.local_addr()?.port()))
        .map_err(|()| anyhow!("the URL takes no port"))?;
    thread::spawn(move || {
        for client in listener.incoming() {
            let (client, server) = (client?, TcpStream::connect(&*server_addresses)?);
            forward(client.try_clone()?, server.try_clone()?, round_trip / 2)?;
            forward(server, client, round_trip / 2)?;
        }
        io::Result::Ok(())
    });
    Ok(Place { url: url.into(), ..place.clone() })
}

fn forward(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, in_flight) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 256 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, bytes) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)?;
        }
        to.shutdown(Shutdown::Write)
    });
    Ok(())
}

fn default_port(server: Server) -> Option<u16> {
    match server {
        Server::Redis => Some(6379),
        Server::Postgres => Some(5432),
        Server::Mysql => Some(3306),
        Server::Rabbitmq => Some(5672),
        Server::Sqlite | Server::None => None,
    }
}
