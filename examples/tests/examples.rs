//! Runs the examples as a user would. `cargo test` builds them in a folder above this program.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{ExitCode, Output, Stdio};
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use postrider::Message;
use postrider_examples::OrderPlaced;
use tokio::process::{Child, Command};

fn main() -> ExitCode {
    let folder = tempfile::tempdir().unwrap();
    let sqlite = Some(format!("sqlite://{}/bus.db", folder.path().display()));
    let server = |variable| std::env::var(variable).ok();
    let quickstart = async |_: &str| quickstart_shows_a_header_a_retry_and_a_dead_letter().await;
    let mut trials = vec![trial("quickstart".into(), &sqlite, quickstart)];
    trials.push(trial("service".into(), &sqlite, service_serves_metrics_and_probes));
    for (name, url) in [
        ("sqlite", sqlite),
        ("amqp", server("POSTRIDER_TEST_AMQP_URL")),
        ("redis", server("POSTRIDER_TEST_REDIS_URL")),
        ("postgres", server("POSTRIDER_TEST_POSTGRES_URL")),
        ("mysql", server("POSTRIDER_TEST_MYSQL_URL")),
    ] {
        trials.push(trial(format!("{name}::orders"), &url, orders_survive_a_killed_worker));
        trials.push(trial(format!("{name}::subjects"), &url, subjects_shows_each_outcome));
        trials.push(trial(format!("{name}::poison"), &url, poison_is_written_repaired_and_paid));
        trials.push(trial(format!("{name}::outbox"), &url, outbox_books_once));
        trials.push(trial(format!("{name}::parallel"), &url, parallel_follows_its_file));
        trials.push(trial(format!("{name}::claim_check"), &url, claim_check_carries_no_body));
        if !matches!(name, "amqp" | "redis") {
            trials.push(trial(format!("{name}::weekday"), &url, weekday_builds_each_report));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// A test in a namespace of its own. With no URL, it shows as ignored.
fn trial(
    name: String,
    url: &Option<String>,
    run: impl AsyncFnOnce(&str) + Send + 'static,
) -> Trial {
    let (is_ignored, url) = (url.is_none(), url.clone().unwrap_or_default());
    let separator = if url.contains('?') { '&' } else { '?' };
    let url = format!("{url}{separator}namespace={}", postrider::Uuid::now_v7());
    let test = move || {
        tokio::runtime::Runtime::new()?.block_on(run(&url));
        Ok(())
    };
    Trial::test(name, test).with_ignored_flag(is_ignored)
}

fn example(name: &str) -> Command {
    let this = std::env::current_exe().unwrap();
    let mut places = this.ancestors().map(|folder| folder.join("examples").join(name));
    let program = places.find(|place| place.is_file());
    let mut command = Command::new(program.expect("build them first: cargo build --examples"));
    // A configuration would refuse the tests' own variables as unknown keys.
    command.kill_on_drop(true).env_clear();
    command
}

async fn output(name: &str, arguments: &[&str]) -> (bool, String, String) {
    let Output { status, stdout, stderr } = example(name).args(arguments).output().await.unwrap();
    (status.success(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

async fn service_serves_metrics_and_probes(url: &str) {
    use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

    let mut service =
        example("service").args([url, "127.0.0.1:0"]).stdout(Stdio::piped()).spawn().unwrap();
    let announced = BufReader::new(service.stdout.as_mut().unwrap())
        .lines()
        .next_line()
        .await
        .unwrap()
        .unwrap();
    let address = announced.split('/').nth(2).unwrap();
    let get = async |path: &str| {
        let (mut socket, mut answer) =
            (tokio::net::TcpStream::connect(address).await.unwrap(), String::new());
        socket
            .write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())
            .await
            .unwrap();
        socket.read_to_string(&mut answer).await.map(|_| answer).unwrap()
    };
    for path in ["/livez", "/readyz", "/postrider/api/overview"] {
        assert!(get(path).await.starts_with("HTTP/1.0 200"), "{path}");
    }
    let has_died = |line: &str| {
        line.contains(r#"name="charges",outcome="dead_lettered"}"#) && !line.ends_with(" 0")
    };
    until(async || get("/metrics").await.lines().any(has_died)).await;
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let asking = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), asking).await.expect("progress");
}

fn journal(path: &Path) -> BTreeSet<u64> {
    std::fs::read_to_string(path)
        .unwrap_or_default()
        .lines()
        .filter_map(|id| id.parse().ok())
        .collect()
}

async fn quickstart_shows_a_header_a_retry_and_a_dead_letter() {
    let (succeeded, printed, errors) = output("quickstart", &[]).await;
    assert!(succeeded, "{errors}");
    for line in [
        "tenant acme on attempt 1",
        "450 cents to tenant acme on attempt 2",
        "order 3: dead letter",
    ] {
        assert!(printed.contains(line), "{printed}");
    }
}

async fn subjects_shows_each_outcome(url: &str) {
    let (succeeded, printed, errors) = output("subjects", &[url]).await;
    assert!(succeeded, "{errors}");
    let mut lines: Vec<_> = printed.lines().collect();
    lines.sort_unstable();
    let expected = [
        "alerts: ack sensor.cellar.smoke on attempt 2",
        "alerts: requeue sensor.cellar.smoke",
        "cellar: ack sensor.cellar.heat",
        "cellar: ack sensor.cellar.smoke",
        "cellar: reject sensor.cellar.damp",
        "errors: Reject in plant.cellar: the reading -1 is impossible",
        "errors: Requeue in plant.alerts: the handler asked for a requeue",
        "nobody is bound to sensor.attic.heat",
    ];
    assert_eq!(lines, expected);
}

async fn poison_is_written_repaired_and_paid(url: &str) {
    let (succeeded, printed, errors) = output("poison", &[url]).await;
    assert!(succeeded, "{errors}");
    for line in
        ["dropped an empty", "\"origin\": \"the old shop\"", "cents: invalid type", "paid 12 cents"]
    {
        assert!(printed.contains(line), "{printed}");
    }
}

async fn outbox_books_once(url: &str) {
    let (succeeded, printed, errors) = output("outbox", &[url]).await;
    assert!(succeeded, "{errors}");
    let booked: Vec<_> = printed.lines().filter(|line| line.contains("booked")).collect();
    assert_eq!(booked, ["order 1 is booked"]);
}

async fn parallel_follows_its_file(url: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        include_str!("../parallel/postrider.toml").replace("\"memory://\"", &format!("{url:?}")),
    )
    .unwrap();
    let (succeeded, printed, errors) = output("parallel", &[file.path().to_str().unwrap()]).await;
    assert!(succeeded, "{errors}");
    let times = |line| printed.matches(line).count();
    for line in [
        "flaky: rendered",
        "flaky: complete, errors [\"archive: the archive is busy\"], final false",
        "flaky: complete, errors [], final true",
        "slow: timed out",
        "reports on laptop: ready",
    ] {
        assert_eq!(times(line), 1, "{line}: {printed}");
    }
    assert_eq!(times("acme: waiting already") == 0, url.starts_with("amqp"), "{printed}");
}

async fn claim_check_carries_no_body(url: &str) {
    let (succeeded, printed, errors) = output("claim_check", &[url]).await;
    assert!(
        succeeded && printed.ends_with("carried 0 bytes\nthe handler saw 9000000 pixels\n"),
        "{printed}{errors}"
    );
}

async fn weekday_builds_each_report(url: &str) {
    let (succeeded, printed, errors) = output("weekday", &[url]).await;
    assert!(succeeded && printed.lines().count() == 3, "{printed}{errors}");
}

/// `POSTRIDER_TEST_ORDERS` sets the size of the run.
async fn orders_survive_a_killed_worker(url: &str) {
    let count: u64 = std::env::var("POSTRIDER_TEST_ORDERS").map_or(12_000, |n| n.parse().unwrap());
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("orders.jsonl");
    let (_, lines, _) = output("orders", &["generate", &count.to_string()]).await;
    std::fs::write(&file, format!("\u{feff}{}\r\n", lines.replace('\n', "\r\n"))).unwrap();

    let (succeeded, _, errors) = output("orders", &["publish", url, file.to_str().unwrap()]).await;
    let reported = errors.lines().filter_map(|line| line.strip_prefix("line ")?.split_once(':'));
    let reported: Vec<u64> = reported.map(|(number, _)| number.parse().unwrap()).collect();
    assert_eq!((succeeded, &reported), (false, &(997..=count).step_by(997).collect()), "{errors}");
    let orders: BTreeSet<_> = (1..=count).filter(|id| !reported.contains(id)).collect();
    let (unbillable, billable): (BTreeSet<u64>, _) = orders.iter().partition(|id| *id % 503 == 0);

    let (billed, audited) = (folder.path().join("billed"), folder.path().join("audited"));
    let start = |name, journal: &Path| -> Child {
        example("orders")
            .args(["work", url, name])
            .arg(journal)
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    let (mut billing, audit) = (start("billing", &billed), start("audit", &audited));
    let half =
        billable.iter().take(billable.len() / 2).map(|id| id.to_string().len() + 1).sum::<usize>();
    until(async || billed.metadata().is_ok_and(|file| file.len() > half as u64)).await;
    billing.kill().await.unwrap();
    let billing = start("billing", &billed);

    let admin = postrider::connect(url).await.unwrap().admin();
    let is_done = async |queue, dead: usize| {
        let counts = admin.counts(queue).await.unwrap();
        counts.ready + counts.running.unwrap_or(0) == 0 && counts.dead >= Some(dead as u64)
    };
    until(async || {
        is_done("billing.OrderPlaced", unbillable.len()).await && journal(&billed) == billable
    })
    .await;
    until(async || is_done("audit.OrderPlaced", 0).await && journal(&audited) == orders).await;
    for mut worker in [billing, audit] {
        Command::new("kill").arg(worker.id().unwrap().to_string()).status().await.unwrap();
        assert!(worker.wait().await.unwrap().success(), "SIGTERM is a clean shutdown");
    }

    let letters = admin.dead_letters("billing.OrderPlaced", 0, usize::MAX).await.unwrap();
    assert!(letters.iter().all(|letter| letter.failure().unwrap().error == "cannot bill 0 cents"));
    let dead: BTreeSet<_> =
        letters.iter().map(|letter| OrderPlaced::decode(letter).unwrap().id).collect();
    assert_eq!(dead, unbillable);
    assert_eq!(admin.counts("audit.OrderPlaced").await.unwrap().dead, Some(0));
}
