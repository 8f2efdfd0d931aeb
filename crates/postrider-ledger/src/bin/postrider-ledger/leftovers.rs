//! Looks on the server, with its own client, for anything but dead letters and topology.

use redis::Commands;
use sqlx::{Connection, MySqlConnection, PgConnection, SqliteConnection};

use crate::backend::{Backend, Kind};
use crate::entry::QUEUE;

/// Each kind of thing that is there, though all is handled and only `workers` are running.
pub async fn find(backend: &Backend, workers: i64) -> Vec<String> {
    let url = backend.url(&backend.ports());
    macro_rules! count_rows {
        ($connection:ty) => {{
            let mut connection = <$connection>::connect(&url).await.expect("a connection");
            let sql = "SELECT (SELECT count(*) FROM postrider_messages WHERE _id > 0 AND _state <> 5), \
                (SELECT count(*) FROM postrider_leases), (SELECT count(*) FROM postrider_workers)";
            let (rows, leases, records): (i64, i64, i64) =
                sqlx::query_as(sql).fetch_one(&mut connection).await.expect("counts");
            connection.close().await.expect("its end");
            vec![("messages".into(), rows), ("leases".into(), leases - workers), stale(records, workers)]
        }};
    }
    let counts = match backend.kind {
        Kind::Sqlite => count_rows!(SqliteConnection),
        Kind::Postgres => count_rows!(PgConnection),
        Kind::Mysql => count_rows!(MySqlConnection),
        Kind::Redis => count_keys(&url, workers).expect("the keys"),
        Kind::Rabbitmq | Kind::RabbitmqCluster => count_in_queues(backend, workers),
    };
    let found = counts.into_iter().filter(|(_, count)| *count > 0);
    found.map(|(what, count)| format!("{count} {what}")).collect()
}

/// The records of dead workers are removed by living ones.
fn stale(records: i64, workers: i64) -> (String, i64) {
    ("records of dead workers".into(), if workers > 0 { records - workers } else { 0 })
}

fn count_keys(url: &str, workers: i64) -> redis::RedisResult<Vec<(String, i64)>> {
    let mut connection = redis::Client::open(url)?.get_connection()?;
    let mut counts = vec![stale(connection.hlen("postrider:1:workers:")?, workers)];
    for key in connection.keys::<_, Vec<String>>(format!("*{QUEUE}}}:*"))? {
        match key.rsplit(':').next() {
            Some("dead") => {}
            Some("leases") => {
                counts.push(("leases".into(), connection.zcard::<_, i64>(&key)? - workers))
            }
            _ => counts.push((format!("key {key}"), 1)),
        }
    }
    Ok(counts)
}

fn count_in_queues(backend: &Backend, workers: i64) -> Vec<(String, i64)> {
    let command = ["list_queues", "--no-table-headers", "name", "messages", "consumers"];
    let mut counts = Vec::new();
    for line in backend.nodes[0].control(&command).lines() {
        let [name, messages, consumers] = Vec::from_iter(line.split('\t'))[..] else { continue };
        // The broker expires the workers' records. A queue with no count is not known to be empty.
        if !name.starts_with("postrider.dead.") && name != "postrider.workers" {
            counts.push((format!("in {name}"), messages.parse().unwrap_or(1)));
        }
        if name == QUEUE {
            counts.push(("consumers".into(), consumers.parse().unwrap_or(i64::MAX) - workers));
        }
    }
    counts
}
