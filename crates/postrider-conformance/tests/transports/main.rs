//! The conformance suite on each transport, and the tests that are particular to one.

mod amqp;
mod amqp_faults;
mod amqp_management;
mod bounds;
mod errand;
mod fixtures;
mod hosts;
mod interop;
mod manual;
mod network;
mod redis;
mod redis_faults;
mod secrets;
mod server;
mod sql;
mod sql_servers;
mod sqlite;
mod topics;

use std::process::ExitCode;

use postrider_conformance::{Defect, Suite, Target};

fn main() -> ExitCode {
    if let Ok(errand) = std::env::var(errand::VARIABLE) {
        errand::perform(&errand);
        return ExitCode::SUCCESS;
    }
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"));
    let folder = tempfile::tempdir_in(folder).expect("a temporary folder");
    let memory = Target::new("memory", Some("memory://".into()));
    let sqlite =
        Target::new("sqlite", Some(format!("sqlite://{}/bus.db", folder.path().display())));

    let amqp = Target::new("amqp", std::env::var("POSTRIDER_TEST_AMQP_URL").ok());
    let redis = Target::new("redis", std::env::var("POSTRIDER_TEST_REDIS_URL").ok());
    let postgres = Target::new("postgres", std::env::var("POSTRIDER_TEST_POSTGRES_URL").ok());
    let mysql = Target::new("mysql", std::env::var("POSTRIDER_TEST_MYSQL_URL").ok());

    let mut suite = sqlite::add_cases(Suite::new(), &sqlite);
    suite = amqp_faults::add_cases(amqp::add_cases(suite, &amqp), &amqp);
    suite = redis_faults::add_cases(redis::add_cases(suite, &redis), &redis);
    suite = interop::add_cases(amqp_management::add_cases(suite, &amqp), &amqp);
    suite = sql::sqlite::add_cases(suite, &sqlite);
    suite = sql::mysql::add_cases(sql::postgres::add_cases(suite, &postgres), &mysql);
    suite = sql_servers::add_cases(suite, &postgres, &mysql);
    suite = bounds::add_cases(suite, &memory);
    for target in [&amqp, &redis, &postgres, &mysql] {
        suite = network::add_cases(hosts::add_clock_case(suite, target), target);
    }
    for target in [&sqlite, &amqp, &redis, &postgres, &mysql] {
        suite = bounds::add_worker_cases(hosts::add_start_case(suite, target), target);
    }
    suite = fixtures::add_cases(suite, [&memory, &sqlite, &amqp, &redis, &postgres, &mysql]);
    for defect in [
        Defect::AcksEarly,
        Defect::DropsAcks,
        Defect::DeliversTwice,
        Defect::IgnoresDelays,
        Defect::ForgetsAttempts,
        Defect::LosesDeadLetters,
    ] {
        suite = suite.catches(&memory, defect).catches(&sqlite, defect);
    }
    for target in [memory, sqlite, amqp, redis, postgres, mysql] {
        suite = bounds::add_growth_case(manual::add_case(suite, &target), &target);
        suite = topics::add_case(suite, &target).target(target);
    }
    suite.run()
}
