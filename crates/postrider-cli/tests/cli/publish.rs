use postrider::admin::MessageState;
use postrider::{Consumer, Delivery, Envelope, RawMessage};
use postrider_conformance::{Fixture, Probe};
use serde_json::json;

use crate::command::{self, Ran, command, feed, run};

async fn publish(fx: &Fixture, queue: &str, more: &[&str], input: &[u8]) -> Ran {
    feed(&mut command(fx, &[&["publish", "--queue", queue], more].concat()), input).await
}

async fn waiting(fx: &Fixture, queue: &str) -> Vec<Envelope> {
    fx.bus.admin().browse(queue, MessageState::Ready, 0, 99).await.unwrap()
}

async fn bodies(fx: &Fixture, queue: &str) -> Vec<String> {
    waiting(fx, queue)
        .await
        .iter()
        .map(|one| String::from_utf8(one.body.to_vec()).unwrap())
        .collect()
}

pub async fn with_options(fx: Fixture) {
    let (file, (probe, seen)) = (tempfile::NamedTempFile::new().unwrap(), Probe::pair());
    std::fs::write(&file, String::from_iter((0..3000).map(|id| format!("{{\"id\":{id}}}\n"))))
        .unwrap();
    let record = move |raw: RawMessage, delivery: Delivery| async move {
        let labels = [raw.name.as_deref(), raw.headers.text("tenant"), Some(delivery.subject())]
            .map(Option::unwrap)
            .join(" ");
        probe.record((raw.as_text().unwrap().to_owned(), labels));
    };
    let _worker = fx
        .start(
            Consumer::new()
                .queue("mail")
                .bind("out", "mail.*")
                .concurrency(1)
                .handle("record", record),
        )
        .await;
    let options = [
        "publish",
        "--exchange",
        "out",
        "--type",
        "Mail",
        "-H",
        "tenant=a=b",
        "--file",
        file.path().to_str().unwrap(),
        "--subject",
    ];
    assert_eq!(command::json(&fx, &[&options[..], &["mail.eu"]].concat()).await["published"], 3000);
    assert_eq!(
        seen.take(3000).await,
        Vec::from_iter((0..3000).map(|id| (format!("{{\"id\":{id}}}"), "Mail a=b mail.eu".into())))
    );

    let lost = run(&fx, &[&options[..], &["sms.eu"]].concat()).await;
    lost.failed(1, "line 1: no queue is bound");
    assert!(lost.out.starts_with("Published 0 messages. Nothing from line 1 on"), "{lost:?}");
    assert_eq!(publish(&fx, "later", &["--delay", "1h"], b"1").await.out, "Published 1 message.\n");
    let later = fx.counts("later").await;
    assert_eq!((later.ready, later.delayed.unwrap_or(1)), (0, 1));
}

pub async fn as_people_save_it(fx: Fixture) {
    let windows = "\u{feff}{\"to\":\"é\"}\r\n\r\n \t\r\n[2]\r\n";
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (queue, input) in [
        ("bare", "{\"to\":\"é\"}\n[2]".as_bytes()),
        ("windows", windows.as_bytes()),
        ("utf16", &utf16),
    ] {
        assert_eq!(publish(&fx, queue, &[], input).await.out, "Published 2 messages.\n");
        assert_eq!(bodies(&fx, queue).await, ["{\"to\":\"é\"}", "[2]"]);
    }
    assert_eq!(publish(&fx, "none", &[], b"").await.out, "Published 0 messages.\n");
    publish(&fx, "text", &["--text"], b" plain words\r\n").await;
    assert_eq!(bodies(&fx, "text").await, [" plain words"]);
}

pub async fn bad_lines(fx: Fixture) {
    let input = [b"1\n\n2\n{\"open\":\n3\n\"\xe9\"\n", &vec![b'7'; 9 << 20][..], b"\n4"].concat();
    let stopped = publish(&fx, "a", &[], &input).await;
    stopped.failed(1, "line 4: it is not JSON");
    assert_eq!(
        stopped.out,
        "Published 2 messages: lines 1 to 3. Nothing from line 4 on was published; `--from-line 4` goes on there.\n"
    );
    publish(&fx, "a", &["--from-line", "5"], &input).await.failed(1, "line 6: it is not UTF-8");
    assert_eq!(bodies(&fx, "a").await, ["1", "2", "3"]);

    let skipped = publish(&fx, "b", &["--skip-bad", "--json"], &input).await;
    skipped.failed(1, "line 7: it is longer than the limit");
    let expected = json!({ "published": 4, "failed": [[4, 4], [6, 7]], "unknown": [], "stopped_at": null, "error": null });
    assert_eq!(skipped.out.parse::<serde_json::Value>().unwrap(), expected);
    assert_eq!(bodies(&fx, "b").await, ["1", "2", "3", "4"]);
    publish(&fx, "amq.b", &[], b"1").await.failed(2, "reserved");
}

pub async fn columns(fx: Fixture) {
    let options = [
        "--column",
        "cli_day",
        "--column",
        "cli_zip:text=01234",
        "--column",
        "cli_due:date=2027-01-04",
    ];
    let ran = publish(&fx, "q", &options, b"{\"cli_day\":3}\n{\"cli_day\":null}\n{}").await;
    ran.failed(1, "line 3: it has no field `cli_day`");
    let cells = |one: &Envelope| {
        Vec::from_iter(
            one.columns
                .iter()
                .map(|cell| format!("{:?} {}", cell.column.kind, cell.value.describe())),
        )
    };
    let found: Vec<_> = waiting(&fx, "q").await.iter().map(cells).collect();
    assert_eq!(
        found,
        [&["Integer 3", "Text 01234", "Date 2027-01-04"][..], &["Text 01234", "Date 2027-01-04"]]
    );
    publish(&fx, "q", &["--column", "cli_day:intger=1"], b"1")
        .await
        .failed(2, "did you mean `integer`");
}
