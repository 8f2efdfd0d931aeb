//! Checks routing against cases that RabbitMQ has decided, if `POSTRIDER_TEST_TOPICS` names a
//! folder of them.

use postrider::{Consumer, Delivery};
use postrider_conformance::{Fixture, Job, Probe, Suite, Target, job};
use serde::Deserialize;

const FOLDER: &str = "POSTRIDER_TEST_TOPICS";

#[derive(Deserialize)]
struct Table {
    bindings: Vec<Binding>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Binding {
    id: String,
    pattern: String,
}

#[derive(Deserialize)]
struct Case {
    key: String,
    matches: Vec<String>,
}

pub fn add_case(suite: Suite, target: &Target) -> Suite {
    let target = target.only_if(std::env::var_os(FOLDER).is_some());
    suite.case(&target, "subjects_match_as_recorded_on_rabbitmq", check_folder)
}

async fn check_folder(fx: Fixture) {
    let files: Vec<_> = std::fs::read_dir(std::env::var(FOLDER).unwrap()).unwrap().collect();
    assert!(!files.is_empty());
    for (index, file) in files.into_iter().enumerate() {
        let table = serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        check(&fx, &format!("topics{index}"), table).await;
    }
}

async fn check(fx: &Fixture, exchange: &str, Table { bindings, cases }: Table) {
    let queue = |id: &String| format!("{exchange}.{id}");
    let (probe, seen) = Probe::pair();
    let record = move |_: Job, delivery: Delivery| async move {
        probe.record((delivery.subject().to_owned(), delivery.queue().to_owned()));
    };
    let mut worker = fx.bus.worker("test");
    for Binding { id, pattern } in &bindings {
        let consumer = Consumer::new().queue(queue(id)).bind(exchange, pattern);
        worker = worker.consumer(consumer.handle("record", record.clone()));
    }
    let worker = worker.start().await.unwrap();
    for Case { key, matches } in &cases {
        fx.bus.publish(&job(0)).to_exchange(exchange).subject(key).await.unwrap();
        let mut expected: Vec<_> = matches.iter().map(|id| (key.clone(), queue(id))).collect();
        expected.sort();
        assert_eq!(seen.sorted(expected.len()).await, expected);
    }
    worker.shutdown().await.unwrap();
    seen.assert_quiet();
    for Binding { id, .. } in &bindings {
        let left = fx.counts(&queue(id)).await;
        assert_eq!(
            left.ready + left.delayed.unwrap_or(0),
            0,
            "{id} got a subject that it should not"
        );
    }
}
