//! What makes `start` fail.

use std::time::Duration;

use postrider::prelude::*;
use postrider::{ErrorKind, WorkerBuilder};

use crate::{assert_says, memory};

#[derive(Message)]
struct Note;

mod elsewhere {
    #[derive(postrider::Message)]
    pub struct Note;
}

#[derive(Message)]
#[message(queue = "notes.{id}")]
struct Sharded {
    id: u8,
}

#[derive(Message)]
#[message(exchange = "notes", alias = "Old")]
struct Renamed;

#[handler(worker = "strict", queue = "annotated", concurrency = 2, timeout = "1s")]
async fn annotated(_: Note) {}

fn notes() -> Consumer<Note> {
    Consumer::new().handle("plain", |_: Note| async {})
}

#[tokio::test]
async fn each_mistake_is_named() {
    let bus = memory().await;
    let worker = || bus.worker("strict");
    let with = |consumer| worker().consumer(consumer);
    let second = || Consumer::new().handle("second", |_: Note| async {});
    let cases: Vec<(WorkerBuilder, &str)> = vec![
        (worker(), "it has no handlers"),
        (bus.worker("nobody").auto_subscribe(), "use that_crate as _"),
        (with(Consumer::new()), "the consumer of `Note` has no handler"),
        (worker().handler(|_: Note, _: State<u8>| async {}), "takes `State<u8>`"),
        (with(notes().on_complete(|_: Note, _: State<u8>| async {})), "a hook of `Note` takes"),
        (worker().handler(|_: Note, _: Completion| async {}), "only a hook"),
        (with(notes()).state(1_u8).state(2_u8), "two states of the type `u8`"),
        (with(notes()).handler(|_: elsewhere::Note| async {}), "both have the name \"Note\""),
        (with(notes().concurrency(2)).consumer(second().concurrency(3)), "conflict: 2 and 3"),
        (with(notes().retry(Retry::never())).consumer(second().retry(Retry::default())), "`retry`"),
        (
            with(notes().handle("plain", |_: Note| async { Outcome::Ack })),
            "two handlers with the name",
        ),
        (with(notes().concurrency(0)), "the concurrency is 0"),
        (with(notes().timeout(Duration::ZERO)), "is zero"),
        (with(notes().retry(Retry::never().attempts(0))), "at least 1 attempt"),
        (with(notes().retry(Retry::fixed(Duration::MAX))), "one year"),
        (with(notes().queue("amq.mine")), "reserved"),
        (with(notes().bind("x", "p".repeat(256))), "the limit is 255"),
        (with(notes().subject("a.*")), "no fixed exchange"),
        (with(notes()).lease(Duration::from_millis(999)), "from 1 second"),
        (bus.worker("").consumer(notes()), "invalid worker name"),
        (worker().handler(|_: Sharded| async {}), "placeholder in its queue"),
        (worker().handler(|_: Renamed| async {}), "has an alias"),
        (bus.worker("other").handler(annotated), "meant for the worker \"strict\""),
        (with(Consumer::new().queue("mine").handle("h", annotated)), "`queue` options conflict"),
        (with(Consumer::new().concurrency(9).handle("h", annotated)), "conflict: 9 and 2"),
        (with(notes().timeout(Duration::MAX).handle("h", annotated)), "`timeout` options conflict"),
        (with(notes().on_timeout(annotated)), "is a `#[handler]` too"),
    ];
    for (worker, cause) in cases {
        let error = worker.start().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert_says(error, cause);
    }
}

#[tokio::test]
async fn declaring_needs_no_state() {
    let worker = memory().await.worker("w").handler(|_: Note, _: State<u8>| async {});
    worker.declare().await.unwrap();
}
