//! The conformance suite on each transport, and the tests that are particular to one.

mod amqp;
mod amqp_faults;
mod redis;
mod redis_faults;
mod server;
mod sqlite;
mod topics;

use std::process::ExitCode;

use postrider_conformance::{Defect, Suite, Target};

fn main() -> ExitCode {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"));
    let folder = tempfile::tempdir_in(folder).expect("a temporary folder");
    let memory = Target::new("memory", Some("memory://".into()));
    let sqlite =
        Target::new("sqlite", Some(format!("sqlite://{}/bus.db", folder.path().display())));

    let amqp = Target::new("amqp", std::env::var("POSTRIDER_TEST_AMQP_URL").ok());
    let redis = Target::new("redis", std::env::var("POSTRIDER_TEST_REDIS_URL").ok());

    let mut suite = sqlite::add_cases(Suite::new(), &sqlite);
    suite = amqp_faults::add_cases(amqp::add_cases(suite, &amqp), &amqp);
    suite = redis_faults::add_cases(redis::add_cases(suite, &redis), &redis);
    for defect in [
        Defect::DropsAcks,
        Defect::DeliversTwice,
        Defect::IgnoresDelays,
        Defect::ForgetsAttempts,
        Defect::LosesDeadLetters,
    ] {
        suite = suite.catches(&memory, defect).catches(&sqlite, defect);
    }
    for target in [memory, sqlite, amqp, redis] {
        suite = topics::add_case(suite, &target).target(target);
    }
    suite.run()
}
