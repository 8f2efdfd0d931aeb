//! Tests that need a Redis of their own.

use std::time::Duration;

use postrider::{Bus, Consumer, Delivery, ErrorKind, Outcome, RawMessage, Retry};
use postrider_conformance::{Fixture, Job, Probe, Suite, Target, eventually, job, jobs, recorder};
use postrider_ledger::Server;
use redis::cmd;

use crate::redis::outside;
use crate::server::{comes_back_empty, make_certificates, survive_two_faults};

pub fn add_cases(suite: Suite, target: &Target) -> Suite {
    let target = target.only_if(Server::can_use(&["redis", "openssl"]));
    suite
        .case(&target, "logins_databases_sockets_and_tls", access)
        .case(&target, "a_server_that_could_lose_messages_is_refused", unsafe_servers)
        .case(&target, "a_full_server_fails_publishes_and_still_drains", full_server)
        .case(&target, "lost_scripts_and_a_flushed_server_are_recovered_from", flushes)
        .heavy_case(&target, "an_idle_worker_does_not_poll", idle)
        .heavy_case(&target, "nothing_accepted_is_lost_when_the_server_is_killed", kills)
        .heavy_case(&target, "a_frozen_server_takes_no_lease_from_a_living_worker", frozen)
        .heavy_case(&target, "work_resumes_after_a_sentinel_failover", failover)
        .heavy_case(&target, "a_cluster_spreads_queues_and_survives_a_restart", cluster)
}

fn start(extra_conf: &str) -> (Server, String) {
    let mut server = Server::new("redis", &format!("{extra_conf}\n"));
    server.start();
    let url = format!("redis://127.0.0.1:{}", server.port);
    (server, url)
}

async fn refusal(url: &str) -> String {
    let error = format!("{:?}", postrider::connect(url).await.unwrap_err());
    assert!(!error.contains("s3cret"), "{error}");
    error
}

/// Sends a message through an exchange to a worker on the same bus.
async fn round_trip(url: &str) -> Bus {
    let (bus, (consumer, seen)) = (postrider::connect(url).await.unwrap(), recorder::<Job>());
    let worker =
        bus.worker("test").consumer(consumer.bind("work", "#")).lease(Duration::from_secs(3600));
    let worker = worker.start().await.unwrap();
    for id in 0..3 {
        bus.publish(&job(id)).to_exchange("work").await.unwrap();
        assert_eq!(seen.next().await, job(id));
    }
    worker.shutdown().await.unwrap();
    bus
}

async fn access(_: Fixture) {
    let mut server = Server::new(
        "redis",
        "user default on >s3cret ~* &* +@all
         user shop on \">s3cret/@#\" ~postrider:* &postrider:* +@read +@write +@scripting +@pubsub +@connection +time +info +wait +cluster|nodes
         user partial on >s3cret ~* &* +@all -rpush
         user deaf on >s3cret ~* resetchannels +@all
         unixsocket @DIR@/redis.sock
         tls-port @PORT2@
         tls-cert-file @DIR@/server.pem
         tls-key-file @DIR@/server.key
         tls-ca-cert-file @DIR@/ca.pem\n",
    );
    make_certificates(&server.folder);
    server.start();
    let (folder, host) = (server.folder.display(), format!("127.0.0.1:{}", server.port));
    let secure = format!("rediss://:s3cret@localhost:{}", server.port + 1);
    let identity = format!("cert_file={folder}/client.pem&key_file={folder}/client.key");
    for (url, cause) in [
        (format!("redis://{host}"), "needs a password"),
        (format!("redis://:s3cret!@{host}"), "refused the user name or the password"),
        (format!("redis://nobody:s3cret@{host}"), "refused the user name or the password"),
        (format!("redis://:s3cret@{host}/99"), "out of range"),
        (format!("redis://:s3cret@{host}/jobs"), "not a number"),
        (format!("redis+unix://:s3cret@{folder}/absent.sock"), "absent.sock"),
        (format!("{secure}?{identity}"), "UnknownIssuer"),
    ] {
        let error = refusal(&url).await;
        assert!(error.contains(cause), "{error}");
    }
    let partial = postrider::connect(format!("redis://partial:s3cret@{host}")).await.unwrap();
    let error = partial.worker("test").consumer(recorder::<Job>().0).start().await.unwrap_err();
    assert!(error.to_string().contains("needs the command RPUSH"), "{error}");
    crate::secrets::check(&format!("redis://shop:s3cret/@#@{host}/5")).await;
    round_trip(&format!("redis://deaf:s3cret@{host}")).await;
    round_trip(&format!("{secure}?ca_file={folder}/ca.pem&{identity}")).await;
    round_trip(&format!("redis://shop:s3cret/@#@{host}/3")).await.publish(&job(1)).await.unwrap();
    for (database, ready) in [(3, 1), (4, 0)] {
        let bus =
            postrider::connect(format!("redis+unix://:s3cret@{folder}/redis.sock?db={database}"))
                .await
                .unwrap();
        assert_eq!(bus.admin().counts("jobs").await.unwrap().ready, ready);
    }
}

async fn unsafe_servers(_: Fixture) {
    let (_server, url) = start("maxmemory-policy allkeys-lru");
    assert!(refusal(&url).await.contains("`maxmemory-policy` is `allkeys-lru`"));
    round_trip(&format!("{url}?allow_eviction=true")).await;
    outside::<()>(&url, cmd("CONFIG").arg(&["SET", "maxmemory-policy", "volatile-lru"]));
    let bus = postrider::connect(format!("{url}?replicas=1")).await.unwrap();
    let error = bus.publish(&job(1)).timeout(Duration::from_secs(1)).await.unwrap_err();
    assert!(error.is_outcome_unknown(), "{error}");
    // `WAIT` looks only at the connection's own writes, so a skipped message must make one too.
    #[derive(postrider::Message)]
    #[message(unique)]
    struct Build;
    let (bus, changes) = (postrider::connect(&url).await.unwrap(), || {
        let info: String = outside(&url, cmd("INFO").arg("persistence"));
        info.lines().find(|line| line.starts_with("rdb_changes")).unwrap().to_owned()
    });
    bus.publish(&Build).await.unwrap();
    let before = changes();
    assert!(bus.publish(&Build).await.unwrap().is_duplicate() && changes() != before);
    outside::<()>(&url, cmd("SET").arg("postrider:layout").arg(2));
    assert!(refusal(&url).await.contains("layout is version \"2\""));
}

async fn full_server(_: Fixture) {
    let (_server, url) = start("");
    let bus = postrider::connect(&url).await.unwrap();
    bus.publish_all(&vec![RawMessage::bytes(vec![0; 10_000]); 1000])
        .to_queue("jobs")
        .await
        .unwrap();
    outside::<()>(&url, cmd("CONFIG").arg(&["SET", "maxmemory", "6mb"]));
    let error = bus.publish(&job(1)).timeout(Duration::from_secs(3)).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unavailable && error.to_string().contains("maxmemory"),
        "{error}"
    );

    let (probe, seen) = Probe::pair();
    let fail_once = move |_: RawMessage, delivery: Delivery| async move {
        probe.record(());
        if delivery.attempt() == 1 { Outcome::Requeue } else { Outcome::Ack }
    };
    let consumer = Consumer::new()
        .queue("jobs")
        .bind("work", "#")
        .retry(Retry::fixed(Duration::from_millis(10)));
    let worker = postrider::connect(&url)
        .await
        .unwrap()
        .worker("test")
        .consumer(consumer.handle("h", fail_once));
    worker.run_until(seen.take(2000)).await.unwrap();
    bus.publish(&job(1)).await.unwrap();
    assert_eq!(bus.admin().counts("jobs").await.unwrap().ready, 1);
}

async fn flushes(_: Fixture) {
    let ((_server, url), (consumer, seen)) = (start(""), recorder::<Job>());
    let bus = postrider::connect(&url).await.unwrap();
    let worker =
        bus.worker("test").consumer(consumer.bind("work", "#")).lease(Duration::from_secs(1));
    let _worker = worker.start().await.unwrap();
    for (id, flush) in
        (0..).zip([&["SCRIPT", "FLUSH"][..], &["FLUSHALL"], &["CLIENT", "KILL", "TYPE", "pubsub"]])
    {
        outside::<redis::Value>(&url, cmd(flush[0]).arg(&flush[1..]));
        eventually("the binding", async || bus.publish(&job(id)).to_exchange("work").await.is_ok())
            .await;
        assert_eq!(seen.next().await, job(id));
    }
}

async fn idle(_: Fixture) {
    let ((_server, url), (consumer, seen)) = (start(""), recorder::<Job>());
    let bus = postrider::connect(&url).await.unwrap();
    let worker = (0..50).fold(bus.worker("test"), |worker, n| {
        worker.consumer(consumer.clone().queue(format!("q{n}")))
    });
    let _worker = worker.lease(Duration::from_secs(3600)).start().await.unwrap();
    let field = |section: &str, name: &str| -> u64 {
        let info: String = outside(&url, cmd("INFO").arg(section));
        info.split(name).nth(1).unwrap().split([',', '\r']).next().unwrap().parse().unwrap()
    };
    let wait = async |millis| {
        bus.publish(&job(1)).to_queue("q7").delay(Duration::from_millis(millis)).await.unwrap();
        seen.next().await;
    };
    wait(1000).await;
    let before = field("commandstats", "cmdstat_evalsha:calls=");
    wait(2000).await;
    let calls = field("commandstats", "cmdstat_evalsha:calls=") - before;
    assert!(calls < 25, "{calls} scripts ran, though one message takes about six");
    assert!(field("clients", "connected_clients:") <= 6);
}

async fn kills(_: Fixture) {
    let (mut server, url) = start("appendonly yes\nappendfsync always\nappenddirname data");
    survive_two_faults(&postrider::connect(&url).await.unwrap(), |_| {
        server.signal("kill");
        server.start();
    })
    .await;
    comes_back_empty(&mut server, &url).await;
}

async fn frozen(_: Fixture) {
    let ((server, url), (probe, seen)) = (start(""), Probe::pair());
    let slow = move |_: Job| async move {
        probe.record("started");
        tokio::time::sleep(Duration::from_secs(8)).await;
        probe.record("finished");
    };
    let mut workers = Vec::new();
    for _ in 0..4 {
        let worker = postrider::connect(&url).await.unwrap().worker("test").handler(slow.clone());
        workers.push(worker.lease(Duration::from_secs(1)).start().await.unwrap());
    }
    let bus = postrider::connect(&url).await.unwrap();
    bus.publish(&job(1)).await.unwrap();
    assert_eq!(seen.next().await, "started");
    server.signal("freeze");
    let error =
        bus.publish(&job(2)).to_queue("other").timeout(Duration::from_secs(3)).await.unwrap_err();
    assert!(error.is_outcome_unknown(), "{error}");
    server.signal("thaw");
    assert_eq!(seen.next().await, "finished");
}

async fn failover(_: Fixture) {
    let (master, url) = start("repl-diskless-sync-delay 0");
    let following = format!("repl-diskless-sync-delay 0\nreplicaof 127.0.0.1 {}", master.port);
    let replicas = [start(&following), start(&following)];
    let info = |url: &str, section| outside::<String>(url, cmd("INFO").arg(section));
    eventually("the replicas", async || {
        info(&url, "replication").matches("state=online").count() == 2
    })
    .await;
    assert!(refusal(&replicas[0].1).await.contains("it is a replica"));
    let (sentinel, sentinel_url) = start(&format!(
        "sentinel monitor shop 127.0.0.1 {} 1\nsentinel down-after-milliseconds shop 1000\n\
         sentinel failover-timeout shop 5000",
        master.port
    ));
    eventually("the Sentinel", async || info(&sentinel_url, "sentinel").contains("slaves=2")).await;
    let group = |name| format!("redis+sentinel://127.0.0.1:{}/{name}", sentinel.port);
    assert!(refusal(&sentinel_url).await.contains("it is a Sentinel"));
    assert!(refusal(&group("other")).await.contains("no group \"other\""));

    let bus = postrider::connect(format!("{}/2?replicas=1", group("shop"))).await.unwrap();
    survive_two_faults(&bus, |round| match round {
        0 => master.signal("kill"),
        _ => outside::<()>(&replicas[0].1, cmd("CLIENT").arg(&["KILL", "TYPE", "normal"])),
    })
    .await;
}

async fn cluster(_: Fixture) {
    let conf = "cluster-enabled yes\ncluster-port @PORT2@\nappendonly yes\nappendfsync always";
    let mut nodes = [start(conf), start(conf), start(conf)];
    for ((_, url), first) in nodes.iter().zip([0, 5462, 10924]) {
        outside::<()>(
            url,
            cmd("CLUSTER").arg("ADDSLOTSRANGE").arg(first).arg((first + 5461).min(16383)),
        );
        outside::<()>(
            url,
            cmd("CLUSTER")
                .arg("MEET")
                .arg("127.0.0.1")
                .arg(nodes[0].0.port)
                .arg(nodes[0].0.port + 1),
        );
    }
    let is_up =
        |url: &str| outside::<String>(url, cmd("CLUSTER").arg("INFO")).contains("cluster_state:ok");
    eventually("the cluster", async || nodes.iter().all(|(_, url)| is_up(url))).await;

    let (bus, (consumer, seen)) =
        (postrider::connect(&nodes[0].1).await.unwrap(), recorder::<Job>());
    let bound = |n| consumer.clone().queue(format!("q{n}")).bind("work", "#");
    let worker = || (0..12).fold(bus.worker("fan"), |worker, n| worker.consumer(bound(n)));
    worker().declare().await.unwrap();
    bus.publish_all(&jobs(0..10)).to_exchange("work").await.unwrap();
    assert!(nodes.iter().all(|(_, url)| outside::<u64>(url, &cmd("DBSIZE")) > 1));
    let listed = bus.admin().overview().await.unwrap().queues.items;
    assert_eq!(Vec::from_iter(listed.iter().map(|queue| queue.counts.ready)), [10; 12]);
    worker().run_until(seen.take(120)).await.unwrap();

    // With one node full, the others get one copy however often the publish is tried.
    let limit =
        |bytes: &str| outside::<()>(&nodes[1].1, cmd("CONFIG").arg(&["SET", "maxmemory", bytes]));
    limit("1");
    let publishing = tokio::spawn(bus.publish(&job(99)).to_exchange("work"));
    let refusals = || outside::<String>(&nodes[1].1, cmd("INFO").arg("errorstats"));
    let count = |info: String| info.split("OOM:count=").nth(1)?.lines().next()?.parse::<u32>().ok();
    eventually("several tries", async || count(refusals()) > Some(24)).await;
    limit("0");
    publishing.await.unwrap().unwrap();
    for n in 0..12 {
        assert_eq!(bus.admin().counts(&format!("q{n}")).await.unwrap().ready, 1);
    }

    let owner = nodes.iter().position(|(_, url)| {
        let mut connection = redis::Client::open(&**url).unwrap().get_connection().unwrap();
        cmd("EXISTS").arg("{jobs}").exec(&mut connection).is_ok()
    });
    let owner = &mut nodes[owner.unwrap()].0;
    survive_two_faults(&bus, |_| {
        owner.signal("kill");
        owner.start();
    })
    .await;
}
