use std::path::Path;

use postrider::ErrorKind;
use postrider_conformance::{Fixture, Suite, Target, job};
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};
use tempfile::tempdir;

use crate::errand::Errand;

pub fn add_cases(suite: Suite, target: &Target) -> Suite {
    suite
        .case(target, "a_file_that_cannot_be_used_is_refused_with_the_cause", unusable_files)
        .case(target, "many_connections_can_start_on_a_blank_file", blank_file)
        .case(target, "messages_outlive_the_bus_beside_the_users_tables", reopening)
        .case(target, "a_publish_waits_for_another_writer", locked_file)
        .case(target, "a_deleted_file_takes_no_more_publishes", deleted_file)
        .case(target, "a_process_stopped_at_the_turnstile_is_passed_by", jammed_turnstile)
        .case(target, "a_row_that_a_constraint_refuses_doubles_no_other", users_constraint)
        .case(target, "a_file_that_cannot_grow_fails_publishes_and_loses_none", full_disk)
}

fn url(path: &Path) -> String {
    format!("sqlite://{}", path.display())
}

async fn run_sql(path: &Path, sql: &str) -> SqliteConnection {
    let mut connection =
        SqliteConnection::connect(&format!("{}?mode=rwc", url(path))).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
    connection
}

async fn unusable_files(_: Fixture) {
    let folder = tempdir().unwrap();
    let (text, newer) = (folder.path().join("notes.txt"), folder.path().join("newer.db"));
    let notes = "These are somebody's notes. ".repeat(50);
    std::fs::write(&text, &notes).unwrap();
    postrider::connect(url(&newer)).await.unwrap().close().await;
    run_sql(&newer, "UPDATE postrider_schema SET version = 99").await;
    for (url, cause) in [
        (url(&folder.path().join("missing/bus.db")), "does not exist"),
        (url(folder.path()), "it is a folder"),
        (url(Path::new("/proc/bus.db")), "cannot be written"),
        (url(&text), "not a database"),
        (url(&newer), "version 99"),
        ("sqlite://".into(), "names a file"),
        ("sqlite::memory:".into(), "memory://"),
        (format!("{}?namspace=a", url(&newer)), "did you mean `namespace`"),
    ] {
        let error = postrider::connect(&url).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{url}: {error}");
    }
    assert_eq!(std::fs::read_to_string(text).unwrap(), notes);
}

async fn blank_file(_: Fixture) {
    let folder = tempdir().unwrap();
    let url = url(&folder.path().join("blank.db"));
    let start = |id| {
        let url = url.clone();
        async move { postrider::connect(url).await?.publish(&job(id)).await }
    };
    for result in (0..16).map(start).collect::<tokio::task::JoinSet<_>>().join_all().await {
        result.unwrap();
    }
    assert_eq!(
        postrider::connect(url).await.unwrap().admin().counts("jobs").await.unwrap().ready,
        16
    );
}

async fn reopening(_: Fixture) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("shop data.db");
    run_sql(&path, "CREATE TABLE orders (id); PRAGMA user_version = 7")
        .await
        .close()
        .await
        .unwrap();
    let as_typed = format!(" SQLite://{}\r\n", path.display()).replace("shop data", "shop%20data");
    let bus = postrider::connect(as_typed).await.unwrap();
    bus.publish(&job(1)).await.unwrap();
    bus.close().await;

    let mut theirs = run_sql(&path, "SELECT * FROM orders").await;
    let sql = "SELECT journal_mode, user_version FROM pragma_journal_mode, pragma_user_version";
    let settings: (String, i64) = sqlx::query_as(sql).fetch_one(&mut theirs).await.unwrap();
    assert_eq!(settings, ("wal".into(), 7));
    let bus = postrider::connect(url(&path)).await.unwrap();
    assert_eq!(bus.admin().counts("jobs").await.unwrap().ready, 1);
}

async fn locked_file(_: Fixture) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("bus.db");
    let bus = postrider::connect(url(&path)).await.unwrap();
    let writer = run_sql(&path, "BEGIN IMMEDIATE").await;
    let patient = tokio::spawn(bus.publish(&job(1)));
    let hasty =
        bus.publish(&job(2)).to_queue("other").timeout(std::time::Duration::from_millis(100));
    assert_eq!(hasty.await.unwrap_err().kind(), ErrorKind::Unavailable);
    writer.close().await.unwrap();
    patient.await.unwrap().unwrap();
    assert_eq!(bus.admin().counts("jobs").await.unwrap().ready, 1);
}

async fn deleted_file(_: Fixture) {
    let folder = tempdir().unwrap();
    let bus = postrider::connect(url(&folder.path().join("bus.db"))).await.unwrap();
    folder.close().unwrap();
    assert!(bus.publish(&job(1)).await.unwrap_err().to_string().contains("was deleted"));
}

async fn jammed_turnstile(_: Fixture) {
    let folder = tempdir().unwrap();
    let bus = postrider::connect(url(&folder.path().join("bus.db"))).await.unwrap();
    let turnstile = std::fs::File::open(folder.path().join("bus.db-turn")).unwrap();
    turnstile.lock().unwrap();
    bus.publish(&job(1)).await.unwrap();
}

async fn users_constraint(fx: Fixture) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("bus.db");
    let fx = fx.on(&url(&path)).await;
    run_sql(&path, "ALTER TABLE postrider_messages ADD small CHECK (_size < 1000)").await;
    let batch = [1, 1, 1, 5000, 1].map(|size| postrider::RawMessage::bytes(vec![7; size]));
    fx.bus.publish_all(&batch).to_queue("jobs").await.unwrap_err();
    assert_eq!(fx.counts("jobs").await.ready, 4);
}

async fn full_disk(fx: Fixture) {
    let folder = tempdir().unwrap();
    let url = url(&folder.path().join("bus.db"));
    let limited = ["sh", "-c", "trap '' XFSZ; ulimit -f 2048; exec \"$0\""];
    let accepted: u64 =
        Errand::start(&limited, "fill", &url).finish().await.trim().parse().unwrap();
    let fx = fx.on(&url).await;
    assert!(accepted > 0 && fx.counts("jobs").await.ready == accepted);
    fx.publish(job(0)).await;
}

/// Prints how many messages were accepted before one failed.
pub async fn fill(url: &str) {
    let (bus, large) =
        (postrider::connect(url).await.unwrap(), postrider::RawMessage::bytes(vec![7; 20_000]));
    for accepted in 0.. {
        let publish =
            bus.publish(&large).to_queue("jobs").timeout(std::time::Duration::from_secs(5));
        if let Err(error) = publish.await {
            assert!(
                error.kind() == ErrorKind::Unavailable && error.to_string().contains("disk"),
                "{error}"
            );
            return println!("{accepted}");
        }
    }
}
