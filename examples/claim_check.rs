//! A middleware that keeps large bodies in a folder, and sends only a ticket for them. Neither the
//! message nor its handler knows.
//!
//! `cargo run --example claim_check -- redis://localhost`, or with no URL for a broker in memory.

use std::path::PathBuf;

use postrider::prelude::*;
use postrider::{BoxError, Envelope, Handling, Middleware, Publishing, Receipt, Uuid};

const TICKET: &str = "claim-check";
const LARGE: usize = 64 << 10;

/// The folder stands in for an object store, whose own rule would delete old bodies.
struct ClaimCheck(PathBuf);

impl Middleware for ClaimCheck {
    async fn publish(
        &self,
        mut envelope: Envelope,
        next: Publishing<'_>,
    ) -> Result<Receipt, BoxError> {
        if envelope.body.len() > LARGE {
            let ticket = Uuid::now_v7().to_string();
            tokio::fs::write(self.0.join(&ticket), std::mem::take(&mut envelope.body)).await?;
            envelope.headers.insert(TICKET, ticket);
        }
        Ok(next.run(envelope).await?)
    }

    async fn handle(
        &self,
        mut envelope: Envelope,
        next: Handling<'_>,
    ) -> Result<Outcome, BoxError> {
        if let Some(ticket) = envelope.headers.text(TICKET) {
            // Anyone can set a header, and a UUID leads nowhere outside the folder.
            let ticket: Uuid = ticket.parse()?;
            println!("fetching the body; the broker carried {} bytes", envelope.body.len());
            envelope.body = tokio::fs::read(self.0.join(ticket.to_string())).await?.into();
        }
        Ok(next.run(envelope).await?)
    }
}

#[derive(Message)]
#[message(reply = Length)]
struct Scan {
    pixels: String,
}

#[derive(Message)]
struct Length(usize);

#[handler]
async fn measure(scan: Scan) -> Length {
    Length(scan.pixels.len())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let bus = postrider::connect(std::env::args().nth(1).unwrap_or("memory://".into())).await?;
    let bus = bus.middleware(ClaimCheck(folder.path().into()));
    let worker = bus.worker("scanner").auto_subscribe().start().await?;
    // The second is past what a bus takes.
    for size in [10, 9_000_000] {
        let Length(length) = bus.request(&Scan { pixels: "x".repeat(size) }).await?;
        println!("the handler saw {length} pixels");
    }
    Ok(worker.shutdown().await?)
}
