//! The admin API with RabbitMQ's management plugin, which the other tests' broker does not have.

use postrider::admin::Severity;
use postrider::{Consumer, Outcome};
use postrider_conformance::{Fixture, Job, Probe, Suite, Target, eventually, job, jobs};
use postrider_ledger::Server;
use serde_json::json;

pub fn add_cases(suite: Suite, target: &Target) -> Suite {
    let target = target.only_if(Server::can_use(&["rabbitmq"]));
    suite.heavy_case(&target, "the_management_api_tells_what_amqp_cannot", management)
}

async fn management(_: Fixture) {
    let mut server = Server::new(
        "rabbitmq",
        "load_definitions = @DIR@/definitions.json
         collect_statistics_interval = 500
         management.tcp.ip = 127.0.0.1
         management.tcp.port = @PORT2@\n",
    );
    std::fs::write(server.folder.join("plugins"), "[rabbitmq_management].").unwrap();
    let user = |name, tags: &[&str]| json!({ "name": name, "password": "s3cret", "tags": tags });
    let rights = |user| json!({ "user": user, "vhost": "shop/eu", "configure": ".*", "write": ".*", "read": ".*" });
    let definitions = json!({
        "vhosts": [{ "name": "shop/eu" }],
        "users": [user("operator", &["monitoring"]), user("service", &[])],
        "permissions": [rights("operator"), rights("service")],
    });
    std::fs::write(server.folder.join("definitions.json"), definitions.to_string()).unwrap();
    server.start();
    let connect = async |user: &str, namespace: &str| {
        let (port, api) = (server.port, server.port + 1);
        let options = format!("namespace={namespace}&management=http://127.0.0.1:{api}");
        let url = format!("amqp://{user}:s3cret@127.0.0.1:{port}/shop%2Feu?{options}");
        postrider::connect(url).await.unwrap()
    };
    let (bus, other) = (connect("operator", "live").await, connect("operator", "staging").await);
    let admin = bus.admin();
    other.publish(&job(0)).to_queue("elsewhere").await.unwrap();
    bus.publish_all(&jobs(0..3)).to_queue("unread").await.unwrap();

    let (probe, started) = Probe::pair();
    let work = move |job: Job| async move {
        if job.id == 0 {
            return Outcome::reject("no");
        }
        probe.record(job.id);
        std::future::pending().await
    };
    let consumer = Consumer::new().queue("jobs").bind("orders", "eu.*").handle("work", work);
    let _worker = bus.worker("test").consumer(consumer).start().await.unwrap();
    bus.publish_all(&jobs(0..3)).await.unwrap();
    started.take(2).await;
    eventually("the counts of every queue of this namespace", async || {
        let queues = admin.overview().await.unwrap().queues;
        assert_eq!(queues.gap, None);
        let rows = queues.items.iter().map(|queue| {
            let counts = queue.counts;
            (&*queue.name, counts.ready, counts.running, counts.delayed, counts.dead.unwrap())
        });
        rows.eq([("jobs", 0, Some(2), None, 1), ("unread", 3, Some(0), None, 0)])
    })
    .await;

    let bound = admin.bindings().await.unwrap();
    let bound: Vec<_> =
        bound.items.iter().map(|bound| [&bound.exchange, &bound.pattern, &bound.queue]).collect();
    assert_eq!(bound, [["orders", "eu.*", "jobs"]]);
    admin.unbind("jobs", "orders", "eu.*").await.unwrap();
    assert!(admin.bindings().await.unwrap().items.is_empty());

    let has_finding = async |severity, words: &str| {
        let findings = admin.diagnose().await.unwrap();
        findings.iter().any(|found| found.severity == severity && found.text.contains(words))
    };
    assert!(has_finding(Severity::Warning, "unread").await);
    assert!(!has_finding(Severity::Problem, "memory").await);

    let gap = connect("service", "live").await.admin().overview().await.unwrap().queues.gap;
    let gap = gap.expect("an account with no tag may not use the API");
    assert!(gap.contains("needs the tag `monitoring`") && !gap.contains("s3cret"), "{gap}");

    server.control(&["set_vm_memory_high_watermark", "0.0001"]);
    eventually("the alarm", async || has_finding(Severity::Problem, "memory").await).await;
}
