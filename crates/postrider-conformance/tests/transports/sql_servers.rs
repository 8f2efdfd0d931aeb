//! PostgreSQL and MySQL: logins, TLS, rights, the user's pool, and a server that is killed.

use std::time::Duration;

use postrider::ErrorKind;
use postrider_conformance::{Fixture, Suite, Target, job};

use crate::server::{Server, can_use, make_certificates, survive_two_faults};
use crate::sql::{mysql, postgres, round_trip, server_url};

pub fn add_cases(suite: Suite, postgres: &Target, mysql: &Target) -> Suite {
    let name = "logins_tls_rights_pools_and_restarts";
    let (open, exhausted) = (
        "an_open_transaction_holds_up_only_equal_messages",
        "handlers_cannot_starve_the_bus_of_its_pool",
    );
    let due = "a_locked_message_that_falls_due_holds_up_no_other";
    suite
        .case(postgres, open, |fx| postgres::open_transactions(fx, Duration::ZERO))
        .case(mysql, open, |fx| mysql::open_transactions(fx, Duration::ZERO))
        .case(postgres, due, |fx| postgres::open_transactions(fx, Duration::from_millis(1)))
        .case(mysql, due, |fx| mysql::open_transactions(fx, Duration::from_millis(1)))
        .case(mysql, "a_pool_without_autocommit_commits_its_publishes", without_autocommit)
        .case(postgres, exhausted, |fx| postgres::exhausted_pool(fx, on_pool))
        .case(mysql, exhausted, |fx| mysql::exhausted_pool(fx, on_pool))
        .heavy_case(&postgres.only_if(can_use(&["postgres", "openssl"])), name, own_postgres)
        .heavy_case(&mysql.only_if(can_use(&["mysql", "openssl"])), name, own_mysql)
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
        "CREATE USER limited PASSWORD 's3cret'; REVOKE CREATE ON SCHEMA public FROM PUBLIC",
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
    restarts(server, &url).await;
}

async fn own_mysql(_: Fixture) {
    let (server, url) = start("mysql", "ssl-cert=@DIR@/server.pem\nssl-key=@DIR@/server.key\n");
    let pool = mysql::pool(&url).await;
    mysql::run(&pool, "CREATE USER limited IDENTIFIED BY 's3cret'; GRANT SELECT, INSERT, UPDATE, DELETE ON postrider.* TO limited").await;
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
    let limited = url.replace("postrider:postrider", "limited:s3cret");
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
        server.end(if round == 0 { "stop" } else { "kill" });
        server.start();
    })
    .await;
}
