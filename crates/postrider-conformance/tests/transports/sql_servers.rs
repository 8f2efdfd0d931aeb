//! PostgreSQL and MySQL: logins, TLS, rights, the user's pool, and a server that is killed.

use std::time::Duration;

use postrider::ErrorKind;
use postrider_conformance::{Fixture, Job, Suite, Target, eventually, job, recorder};
use postrider_ledger::{Line, Server};

use crate::network::through_proxy;
use crate::server::{comes_back_empty, make_certificates, survive_two_faults};
use crate::sql::{mysql, postgres, round_trip, server_url, with_own_tables};

const POSTGRES_IS_FULL: &str = "CREATE FUNCTION @_full() RETURNS trigger LANGUAGE plpgsql \
    AS 'BEGIN RAISE disk_full USING MESSAGE = ''the disk is full''; END'; \
    CREATE TRIGGER is_full BEFORE INSERT ON @ EXECUTE FUNCTION @_full()";
const MYSQL_IS_FULL: &str = "CREATE TRIGGER @_full BEFORE INSERT ON @ FOR EACH ROW \
    SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114, MESSAGE_TEXT = 'the table is full'";

pub fn add_cases(suite: Suite, postgres: &Target, mysql: &Target) -> Suite {
    let name = "logins_tls_rights_pools_and_restarts";
    let (open, exhausted) = (
        "an_open_transaction_holds_up_only_equal_messages",
        "handlers_cannot_starve_the_bus_of_its_pool",
    );
    let due = "a_locked_message_that_falls_due_holds_up_no_other";
    let (crowded, full, doubt) = (
        "leases_are_renewed_while_all_other_connections_wait",
        "a_full_database_fails_publishes_and_still_drains",
        "a_commit_whose_answer_is_lost_has_an_unknown_outcome",
    );
    let stale = "one_failed_call_clears_out_all_dead_connections";
    let estimated = "a_large_queue_is_listed_with_an_estimate";
    let stalled = "a_stall_inside_a_transaction_costs_nobody_a_lease";
    suite
        .case(postgres, stalled, |fx| postgres::stalled_leases(fx, "BEGIN; LOCK TABLE @"))
        .case(mysql, stalled, |fx| mysql::stalled_leases(fx, "LOCK TABLES @ WRITE"))
        .heavy_case(postgres, estimated, estimates)
        .heavy_case(mysql, estimated, estimates)
        .case(postgres, crowded, |fx| postgres::crowded_renewals(fx, "BEGIN; LOCK TABLE @"))
        .case(mysql, crowded, |fx| mysql::crowded_renewals(fx, "LOCK TABLES @ WRITE"))
        .case(mysql, "a_locked_lease_does_not_keep_another_from_being_renewed", locked_lease)
        .case(postgres, stale, stale_connections)
        .case(mysql, stale, stale_connections)
        .case(postgres, full, |fx| postgres::full_database(fx, POSTGRES_IS_FULL))
        .case(mysql, full, |fx| mysql::full_database(fx, MYSQL_IS_FULL))
        .case(postgres, doubt, |fx| lost_commits(fx, "COMMIT\0"))
        .case(mysql, doubt, |fx| lost_commits(fx, "\x03COMMIT"))
        .case(postgres, open, |fx| postgres::open_transactions(fx, Duration::ZERO))
        .case(mysql, open, |fx| mysql::open_transactions(fx, Duration::ZERO))
        .case(postgres, due, |fx| postgres::open_transactions(fx, Duration::from_millis(1)))
        .case(mysql, due, |fx| mysql::open_transactions(fx, Duration::from_millis(1)))
        .case(mysql, "a_pool_without_autocommit_commits_its_publishes", without_autocommit)
        .case(postgres, exhausted, |fx| postgres::exhausted_pool(fx, on_pool))
        .case(mysql, exhausted, |fx| mysql::exhausted_pool(fx, on_pool))
        .heavy_case(
            &postgres.only_if(Server::can_use(&["postgres", "openssl"])),
            name,
            own_postgres,
        )
        .heavy_case(&mysql.only_if(Server::can_use(&["mysql", "openssl"])), name, own_mysql)
}

async fn estimates(fx: Fixture) {
    let (fx, batch) = (
        fx.on(&with_own_tables(&fx)).await,
        vec![postrider::RawMessage::text("x".repeat(500)); 80_000],
    );
    fx.bus.publish_all(&batch[..7]).to_queue("small").await.unwrap();
    fx.bus.publish_all(&batch).to_queue("large").await.unwrap();
    let listed = fx.bus.admin().overview().await.unwrap().queues.items;
    let [large, small] = [listed[0].counts, listed[1].counts];
    assert!(large.is_estimate && large.ready.abs_diff(80_000) < 16_000, "{large:?}");
    assert_eq!((small.is_estimate, small.ready, large.dead), (false, 7, Some(0)));
    assert_eq!(fx.counts("large").await.ready, 80_000);
}

async fn on_pool(pool: impl postrider::sql::SqlPool, options: String) -> postrider::Bus {
    postrider::sql::from_pool(pool, &options).await.unwrap()
}

async fn without_autocommit(fx: Fixture) {
    let pool = sqlx::mysql::MySqlPoolOptions::new().after_connect(|connection, _| {
        Box::pin(async {
            sqlx::Executor::execute(connection, "SET autocommit = 0").await.map(drop)
        })
    });
    let pool = pool.connect(server_url(&fx.url)).await.unwrap();
    let bus = on_pool(pool, format!("namespace={}", fx.namespace)).await;
    for sent in 1..=3 {
        bus.publish(&job(1)).await.unwrap();
        assert_eq!(fx.counts("jobs").await.ready, sent);
    }
}

/// A half-open connection leaves such a lock, which MySQL keeps for longer than a lease.
async fn locked_lease(fx: Fixture) {
    let (fx, pool) = (fx.on(&with_own_tables(&fx)).await, mysql::pool(&fx.url).await);
    let consumer = recorder::<Job>().0;
    let worker =
        fx.bus.worker("test").consumer(consumer.clone().queue("locked")).consumer(consumer);
    let _worker = worker.lease(Duration::from_secs(15)).start().await.unwrap();
    let of_lease = async |column: &str, queue: &str| {
        let sql =
            format!("SELECT {column} FROM {0}_leases WHERE queue = '{0}|{queue}'", fx.namespace);
        mysql::number(&pool, &sql).await
    };
    let lock = format!(
        "SELECT id FROM {}_leases WHERE id = {} FOR UPDATE",
        fx.namespace,
        of_lease("id", "locked").await
    );
    let mut locker = pool.begin().await.unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(lock)).execute(&mut *locker).await.unwrap();
    let mut expiries = Vec::new();
    eventually("three renewals", async || {
        expiries.push(of_lease("expires_at", "jobs").await);
        expiries.dedup();
        expiries.len() > 3
    })
    .await;
    assert!(expiries.is_sorted_by(|last, next| next - last < 15_000), "{expiries:?}");
}

async fn stale_connections(fx: Fixture) {
    let (proxy, distant) = through_proxy(&fx).await;
    let count = || distant.bus.transport().admin().unwrap().counts("jobs");
    eventually("a full pool", async || {
        futures_util::future::join_all((0..50).map(|_| count())).await;
        proxy.connections() >= 6
    })
    .await;
    proxy.set(Line::Cut);
    eventually("the cut", async || proxy.connections() == 0).await;
    proxy.set(Line::Open);
    let _ = count().await;
    count().await.unwrap();
}

/// `commit` is that statement as it is on the wire.
async fn lost_commits(fx: Fixture, commit: &'static str) {
    fx.bus.worker("test").consumer(recorder::<Job>().0.bind("work", "#")).declare().await.unwrap();
    for (last_words, is_stored) in [("the message's id", false), (commit, true)] {
        let (proxy, distant) = through_proxy(&fx).await;
        // Routing takes a transaction, where a publish to a queue commits by itself.
        let publish = || distant.bus.publish(&job(1)).to_exchange("work");
        publish().await.unwrap();
        let before = fx.counts("jobs").await.ready;
        proxy.cut_after(last_words);
        let doomed = publish().message_id("the message's id").timeout(Duration::from_secs(4));
        let error = doomed.await.unwrap_err();
        assert!(error.is_outcome_unknown() || !is_stored, "{error}");
        assert_eq!(fx.counts("jobs").await.ready, before + u64::from(is_stored));
    }
}

fn start(kind: &'static str, conf: &str) -> (Server, String) {
    let mut server = Server::new(kind, conf);
    make_certificates(&server.folder);
    server.start();
    let url = format!("{kind}://postrider:postrider@localhost:{}/postrider", server.port);
    (server, url)
}

async fn own_postgres(_: Fixture) {
    let (server, url) = start(
        "postgres",
        "ssl = on\nssl_cert_file = '@DIR@/server.pem'\nssl_key_file = '@DIR@/server.key'\n",
    );
    let pool = postgres::pool(&url).await;
    postgres::run(
        &pool,
        "CREATE USER limited PASSWORD 's3cret/@#?%'; REVOKE CREATE ON SCHEMA public FROM PUBLIC",
    )
    .await;
    let grant = async || {
        postgres::run(
            &pool,
            "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO limited",
        )
        .await
    };
    check(&server, &url, "sslmode=verify-full", "sslrootcert", grant).await;
    round_trip(postrider::sql::from_pool(pool.clone(), "schema=bus").await.unwrap()).await;
    postgres::run(&pool, "SELECT FROM bus.postrider_messages").await;

    // Only the connections from before the reset are read-only, as those to a demoted primary are.
    let bus = postrider::connect(&url).await.unwrap();
    bus.worker("test")
        .consumer(recorder::<Job>().0.queue("failover").bind("work", "#"))
        .declare()
        .await
        .unwrap();
    postgres::run(&pool, "ALTER USER limited SET default_transaction_read_only = on").await;
    let stale = postrider::connect(url.replace("postrider:postrider", "limited:s3cret/@#%3F%25"))
        .await
        .unwrap();
    postgres::run(&pool, "ALTER USER limited RESET default_transaction_read_only").await;
    stale.publish(&job(1)).to_exchange("work").await.unwrap();
    bus.admin().delete_queue("failover").await.unwrap();
    restarts(server, &url).await;
}

async fn own_mysql(_: Fixture) {
    let (server, url) = start("mysql", "ssl-cert=@DIR@/server.pem\nssl-key=@DIR@/server.key\n");
    let pool = mysql::pool(&url).await;
    mysql::run(&pool, "CREATE USER limited IDENTIFIED BY 's3cret/@#?%'; GRANT SELECT, INSERT, UPDATE, DELETE ON postrider.* TO limited").await;
    check(&server, &url, "ssl-mode=verify_identity", "ssl-ca", async || {}).await;
    round_trip(postrider::sql::from_pool(pool.clone(), "table_prefix=bus_").await.unwrap()).await;
    mysql::run(&pool, "SELECT * FROM bus_messages").await;
    restarts(server, &url).await;
}

async fn check(
    server: &Server,
    url: &str,
    verify: &str,
    authority: &str,
    grant: impl AsyncFnOnce(),
) {
    let limited = url.replace("postrider:postrider", "limited:s3cret/@#%3F%25");
    for (url, cause) in [
        (limited.replace("s3cret", "s3cret!"), "limited"),
        (format!("{url}_absent"), "postrider_absent"),
        (url.replace(&server.port.to_string(), &(server.port + 2).to_string()), "refused"),
        (format!("{url}?{verify}"), "UnknownIssuer"),
        (limited.clone(), "postrider::sql::migrations(url, 0)"),
    ] {
        let error = format!("{:?}", postrider::connect(url).await.unwrap_err());
        assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
    }
    let secure = format!("{url}?{verify}&{authority}={}/ca.pem", server.folder.display());
    round_trip(postrider::connect(secure).await.unwrap()).await;
    grant().await;
    crate::secrets::check(&limited).await;
    let bus = postrider::connect(limited).await.unwrap();
    let error = bus.publish(&job(1)).column("shard", 1).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Denied && error.to_string().contains("ADD COLUMN"),
        "{error}"
    );
    round_trip(bus).await;
}

async fn restarts(mut server: Server, url: &str) {
    survive_two_faults(&postrider::connect(url).await.unwrap(), |round| {
        server.signal(if round == 0 { "stop" } else { "kill" });
        server.start();
    })
    .await;
    comes_back_empty(&mut server, url).await;
}
