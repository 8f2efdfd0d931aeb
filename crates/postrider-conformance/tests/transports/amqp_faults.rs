//! Faults on RabbitMQ. Most need one of their own.

use std::time::Duration;

use postrider::{Consumer, Delivery, ErrorKind, Outcome, RawMessage, Retry};
use postrider_conformance::{Fixture, Job, Probe, Suite, Target, eventually, job, jobs, recorder};
use postrider_ledger::Server;
use serde_json::json;

use crate::network::hanging_channel;
use crate::server::{comes_back_empty, make_certificates, survive_two_faults};

pub fn add_cases(suite: Suite, target: &Target) -> Suite {
    let suite = suite.case(target, "a_channel_that_hangs_is_given_up", hanging_channel);
    let target = target.only_if(Server::can_use(&["rabbitmq", "openssl"]));
    suite.heavy_case(&target, "logins_tls_and_restricted_accounts", access).heavy_case(
        &target,
        "restarts_alarms_and_a_frozen_broker",
        outages,
    )
}

async fn access(_: Fixture) {
    let mut server = Server::new(
        "rabbitmq",
        "load_definitions = @DIR@/definitions.json
         max_message_size = 4096
         listeners.ssl.1 = 127.0.0.1:@PORT2@
         ssl_options.cacertfile = @DIR@/ca.pem
         ssl_options.certfile = @DIR@/server.pem
         ssl_options.keyfile = @DIR@/server.key
         ssl_options.verify = verify_peer
         ssl_options.fail_if_no_peer_cert = true
         ssl_cert_login_from = common_name
         auth_mechanisms.1 = PLAIN
         auth_mechanisms.2 = EXTERNAL\n",
    );
    make_certificates(&server.folder);
    std::fs::write(server.folder.join("plugins"), "[rabbitmq_auth_mechanism_ssl].").unwrap();
    let user = |name| json!({ "name": name, "password": "s3cret/@#?%", "tags": [] });
    let rights = |user, configure| json!({ "user": user, "vhost": "shop/eu", "configure": configure, "write": ".*", "read": ".*" });
    let definitions = json!({
        "vhosts": [{ "name": "shop/eu" }],
        "users": [user("admin"), user("limited"), user("client")],
        "permissions": [rights("admin", ".*"), rights("limited", "^$"), rights("client", ".*")],
    });
    std::fs::write(server.folder.join("definitions.json"), definitions.to_string()).unwrap();
    server.start();
    let url = |user: &str, options: &str| {
        format!("amqp://{user}:s3cret/@#%3F%25@127.0.0.1:{}/shop%2Feu?{options}", server.port)
    };
    wrong_logins(&server, &url("admin", "")).await;
    crate::secrets::check(&url("admin", "namespace=secrets")).await;
    tls(&server).await;
    restricted(&url("admin", "declare=all"), &url("limited", ""), &url("limited", "declare=none"))
        .await;

    let bus = postrider::connect(url("admin", "connection_name=shop")).await.unwrap();
    let batch: Vec<_> =
        (0..9).map(|n| RawMessage::bytes(vec![0; if n == 4 { 5000 } else { 1 }])).collect();
    let error = bus.publish_all(&batch).to_queue("small").await.unwrap_err();
    assert_eq!(
        error.failures().iter().map(|(index, _)| *index).collect::<Vec<_>>(),
        [4],
        "{error}"
    );
    assert!(server.control(&["list_connections", "client_properties"]).contains("shop publisher"));
}

async fn wrong_logins(server: &Server, url: &str) {
    let (port, unused) =
        (server.port.to_string(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let closed = unused.local_addr().unwrap().port().to_string();
    drop(unused);
    for (url, kind, cause) in [
        (
            url.replace("s3cret", "s3cret!"),
            ErrorKind::Denied,
            "password for the user \"admin\" is wrong",
        ),
        (url.replace("shop%2Feu", "elsewhere"), ErrorKind::Denied, "virtual host \"elsewhere\""),
        (
            url.replace(&port, &closed),
            ErrorKind::Unavailable,
            &format!(":{closed}: Connection refused"),
        ),
        (
            url.replace(&port, &(server.port + 1).to_string()),
            ErrorKind::Unavailable,
            "not for plain AMQP",
        ),
        (url.replace("%3F", "?"), ErrorKind::Invalid, "percent-encode"),
    ] {
        let error = postrider::connect(url).await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
        assert!(!format!("{error:?}").contains("s3cret"), "{error:?}");
    }
    let second_host_works = url.replace(&port, &format!("{closed},127.0.0.1:{port}"));
    postrider::connect(second_host_works).await.unwrap().close().await;
}

async fn tls(server: &Server) {
    let (folder, url) =
        (server.folder.display(), format!("amqps://localhost:{}/shop%2Feu", server.port + 1));
    let (authority, identity) = (
        format!("ca_file={folder}/ca.pem"),
        format!("cert_file={folder}/client.pem&key_file={folder}/client.key"),
    );
    for (options, cause) in [
        (identity.clone(), "UnknownIssuer"),
        (authority.clone(), "client certificate"),
        (format!("ca_file={folder}/client.key"), "no PEM certificate"),
        (format!("ca_file={folder}/absent.pem"), "absent.pem"),
    ] {
        let error = postrider::connect(format!("{url}?{options}")).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let bus =
        postrider::connect(format!("{url}?{authority}&{identity}&namespace=tls")).await.unwrap();
    let (consumer, seen) = recorder::<Job>();
    let _worker = bus.worker("test").consumer(consumer).start().await.unwrap();
    bus.publish_all(&jobs(0..2000)).await.unwrap();
    assert!(seen.sorted(2000).await == jobs(0..2000));
    bus.close().await;
}

async fn restricted(preparing: &str, declaring: &str, passive: &str) {
    let (probe, seen) = Probe::pair();
    let fail = move |_: Job, delivery: Delivery| async move {
        probe.record(delivery.attempt());
        Outcome::Requeue
    };
    let consumer = Consumer::new()
        .bind("work", "#")
        .retry(Retry::fixed(Duration::from_millis(300)).attempts(2));
    let consumer = consumer.handle("fail", fail);
    let worker = async |url| {
        postrider::connect(url).await.unwrap().worker("test").consumer(consumer.clone())
    };
    for (url, way_out) in [(declaring, "`declare=none`"), (passive, "`declare=all`")] {
        let error = worker(url).await.start().await.unwrap_err();
        assert!(error.to_string().contains(way_out), "{error}");
    }
    worker(preparing).await.declare().await.unwrap();
    let _worker = worker(passive).await.start().await.unwrap();
    let bus = postrider::connect(passive).await.unwrap();
    bus.publish(&job(1))
        .to_exchange("work")
        .priority(7)
        .delay(Duration::from_millis(10))
        .await
        .unwrap();
    assert_eq!(seen.take(2).await, [1, 2]);
    eventually("the dead letter", async || {
        bus.admin().counts("jobs").await.unwrap().dead == Some(1)
    })
    .await;
    bus.publish(&job(2)).delay(postrider::limits::DELAY).await.unwrap();
}

async fn outages(_: Fixture) {
    let mut server = Server::new("rabbitmq", "");
    server.start();
    let url = format!("amqp://127.0.0.1:{}?heartbeat=1", server.port);
    let bus = postrider::connect(&url).await.unwrap();
    survive_two_faults(&bus, |round| {
        server.signal(if round == 0 { "stop" } else { "kill" });
        server.start();
    })
    .await;
    alarm(&server, &format!("{url}&namespace=alarm")).await;

    let bus = postrider::connect(format!("{url}&namespace=idle")).await.unwrap();
    let (consumer, seen) = recorder::<Job>();
    let worker =
        bus.worker("test").consumer(consumer.bind("work", "#")).lease(Duration::from_secs(3));
    let _worker = worker.start().await.unwrap();
    let arrives = async |id| {
        eventually("the binding", async || bus.publish(&job(id)).to_exchange("work").await.is_ok())
            .await;
        while seen.next().await != job(id) {}
    };
    arrives(1).await;
    server.signal("freeze");
    let error =
        bus.publish(&job(0)).to_exchange("work").timeout(Duration::from_secs(4)).await.unwrap_err();
    assert!(error.is_outcome_unknown(), "{error}");
    server.signal("thaw");
    arrives(2).await;

    comes_back_empty(&mut server, &url).await;
    arrives(3).await;
    assert_eq!(server.control(&["list_consumers"]).matches("idle|jobs").count(), 1);
}

/// Publishes fail by their deadline, and consumers drain, also past messages whose retry must wait.
async fn alarm(server: &Server, url: &str) {
    let bus = postrider::connect(url).await.unwrap();
    bus.publish_all(&jobs(0..3000)).await.unwrap();
    server.control(&["set_vm_memory_high_watermark", "0.00001"]);
    let refused = async || {
        let publish = bus.publish(&job(0)).to_queue("other").timeout(Duration::from_secs(2));
        publish.await.is_err()
    };
    eventually("the alarm", refused).await;

    let (probe, seen) = Probe::pair();
    let work = move |job: Job, delivery: Delivery| async move {
        if job.id.is_multiple_of(2) && delivery.attempt() == 1 {
            return Outcome::Requeue;
        }
        probe.record(job.id);
        Outcome::Ack
    };
    let worker = bus.worker("test").handler(work).start().await.unwrap();
    seen.take(1500).await;
    eventually("the acks", async || worker.stats().acked == 1500).await;
    server.control(&["set_vm_memory_high_watermark", "0.6"]);
    assert!(seen.sorted(1500).await.into_iter().eq((0..3000).step_by(2)));
    worker.shutdown().await.unwrap();
}
