//! Publishes a JSON Lines file of orders, which two workers with different names each consume.
//!
//! ```sh
//! alias orders='cargo run -q --release --example orders --'
//! orders generate 100000 > orders.jsonl
//! orders publish sqlite://orders.db orders.jsonl
//! orders work sqlite://orders.db billing billed.txt &
//! orders work sqlite://orders.db audit audited.txt &
//! orders status sqlite://orders.db
//! ```
//!
//! Kill a worker at any moment and start it again. Each order still ends up in its journal, or
//! among its dead letters.

mod input;

use std::fs::File;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use postrider::{BoxError, Bus, Message};
use postrider_examples::{Journal, OrderPlaced};

const WORKERS: [&str; 2] = ["billing", "audit"];

const USAGE: &str = "usage: orders generate COUNT
       orders publish URL FILE
       orders work URL billing|audit JOURNAL
       orders status URL";

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(|argument| argument.to_string_lossy()).collect();
    match run(&arguments.iter().map(AsRef::as_ref).collect::<Vec<_>>()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: &[&str]) -> Result<(), BoxError> {
    match *arguments {
        ["generate", count] => Ok(input::generate(count.parse()?)?),
        ["publish", url, path] => {
            let file = File::open(path).map_err(|error| format!("cannot open {path}: {error}"))?;
            let bus = postrider::connect(url).await?;
            // With the queues in place, the workers may start later.
            for name in WORKERS {
                bus.worker(name).auto_subscribe().declare().await?;
            }
            input::publish(&bus, file).await
        }
        ["work", url, name, path] => {
            let journal = File::options().append(true).create(true).open(path);
            let journal = journal.map_err(|error| format!("cannot open {path}: {error}"))?;
            let worker = postrider::connect(url).await?.worker(name).auto_subscribe();
            Ok(worker.state(Journal(Arc::new(journal))).lease(Duration::from_secs(3)).run().await?)
        }
        ["status", url] => status(&postrider::connect(url).await?).await,
        _ => Err(USAGE.into()),
    }
}

async fn status(bus: &Bus) -> Result<(), BoxError> {
    for name in WORKERS {
        let queue = format!("{name}.OrderPlaced");
        let counts = bus.admin().counts(&queue).await?;
        let running = counts.running.map_or("unknown".into(), |count| count.to_string());
        println!(
            "{name}: {} ready, {running} running, {} dead",
            counts.ready,
            counts.dead.unwrap_or(0)
        );
        for letter in bus.admin().dead_letters(&queue, 0, 10).await? {
            let order = OrderPlaced::decode(&letter).map(|order| order.id.to_string());
            let error = letter.failure().map_or("", |failure| &failure.error);
            println!("  order {}: {error:?}", order.as_deref().unwrap_or("that is unreadable"));
        }
    }
    Ok(())
}
