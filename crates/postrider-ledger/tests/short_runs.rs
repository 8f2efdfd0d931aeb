//! A short run on each back end, with each fault once; and runs that must fail.

use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};
use postrider_ledger::Server;

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for backend in ["rabbitmq", "mysql", "postgres", "redis", "sqlite"] {
        // The limit is only there against a hang: these runs share the machine.
        let options = format!("{backend} --messages 20000 --faults 11 --resume-within 60s");
        let can_run = backend == "sqlite" || Server::can_use(&[backend]);
        let name = format!("nothing_is_lost_on_{backend}");
        trials.push(expect(&name, options, Ok("lost 0")).with_ignored_flag(!can_run));
    }
    trials.push(expect(
        "a_transport_that_acks_early_is_caught",
        "sqlite --messages 20000 --faults 8 --only kill-worker --defect acks-early".into(),
        Err("was lost"),
    ));
    trials.push(expect(
        "a_duplicate_that_no_fault_explains_is_caught",
        "sqlite --messages 500 --faults 1 --only rolling-restart --defect delivers-twice".into(),
        Err("ran twice"),
    ));
    let mut arguments = Arguments::from_args();
    // The runs mostly wait.
    arguments.test_threads.get_or_insert(5);
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// `verdict` is whether the run is to pass, and what its report is to say.
fn expect(name: &str, options: String, verdict: Result<&'static str, &'static str>) -> Trial {
    Trial::test(name, move || {
        let mut ledger = Command::new(env!("CARGO_BIN_EXE_postrider-ledger"));
        let output = ledger.args(options.split(' ')).output()?;
        let report = String::from_utf8([output.stdout, output.stderr].concat())?;
        let (Ok(words) | Err(words)) = verdict;
        let is_right = output.status.success() == verdict.is_ok() && report.contains(words);
        if is_right { Ok(()) } else { Err(report.into()) }
    })
}
