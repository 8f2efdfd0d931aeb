//! A worker in a process of its own, which is the test program run again.

use std::process::Stdio;
use std::time::Duration;

use postrider::Consumer;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::{Fixture, Job, Probe, Target};

const TARGET: &str = "POSTRIDER_CONFORMANCE_CHILD";
const URL: &str = "POSTRIDER_CONFORMANCE_URL";

/// The child aborts on the job with this id, and never finishes those above it.
pub const FATAL: u32 = 1000;

/// What the child does with a job.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Started(u32),
    Finished(u32),
}

/// Starts a child, which is killed when it is dropped.
pub fn spawn(fixture: &Fixture, events: Probe<Event>) -> Child {
    let mut child = Command::new(std::env::current_exe().expect("the test program"))
        .envs([(TARGET, fixture.target.name), (URL, &fixture.url)])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .expect("a child process");
    let mut lines = BufReader::new(child.stdout.take().expect("its output")).lines();
    tokio::spawn(async move {
        while let Ok(Some(line)) = lines.next_line().await {
            let (word, id) = line.split_once(' ').expect("a word and an id");
            let event = if word == "started" { Event::Started } else { Event::Finished };
            events.record(event(id.parse().expect("an id")));
        }
    });
    child
}

/// In one piece, so that an exit leaves no half line.
fn say(line: &str) {
    print!("{line}");
}

/// The child's work, if this process is one.
pub fn work_asked_of(targets: &[Target]) -> Option<impl Future<Output = ()>> {
    let (name, url) = (std::env::var(TARGET).ok()?, std::env::var(URL).ok()?);
    let target = targets.iter().find(|target| target.name == name)?;
    Some(async move {
        let bus = (target.connect)(url).await.expect("a connection");
        let consumer = Consumer::new().concurrency(32).handle("work", |Job { id }| async move {
            say(&format!("started {id}\n"));
            match id {
                // Unlike an abort, this leaves no core file; like one, it runs no destructor.
                FATAL => std::process::exit(1),
                0..FATAL => tokio::time::sleep(Duration::from_millis(100)).await,
                _ => std::future::pending().await,
            }
            say(&format!("finished {id}\n"));
        });
        let worker = bus.worker("child").consumer(consumer).lease(Duration::from_secs(1));
        worker.run().await.expect("a worker");
    })
}
