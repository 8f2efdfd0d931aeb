//! What the command and the dashboard must not do.

use std::net::SocketAddr;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use postrider::{Consumer, Outcome, RawMessage};
use postrider_conformance::{Fixture, job, jobs, soon};
use postrider_dashboard::{Access, Dashboard};

use crate::command::{bare, command, feed, json, run, serve};

pub async fn reading_creates_nothing(_: Fixture) {
    let folder = tempfile::tempdir().unwrap();
    let on_file = async |arguments: &[&str]| {
        feed(bare(arguments).args(["--url", "sqlite://bus.db"]).current_dir(&folder), b"").await
    };
    let files = || {
        std::fs::read_dir(&folder)
            .unwrap()
            .map(|entry| entry.unwrap().metadata().unwrap().len())
            .collect::<Vec<_>>()
    };
    for arguments in [
        &["queues"][..],
        &["workers"],
        &["peek", "q"],
        &["tail", "q"],
        &["dead", "list"],
        &["doctor"],
        &["dashboard"],
        &["purge", "q", "-y"],
    ] {
        on_file(arguments).await.failed(2, "no such file");
    }
    assert!(on_file(&["migrate", "--print"]).await.out.contains("CREATE TABLE postrider_messages"));
    on_file(&["publish", "-q", "q", "--file", "missing.jsonl"]).await.failed(1, "missing.jsonl");
    assert_eq!(files(), [0; 0]);
    std::fs::write(folder.path().join("bus.db"), "").unwrap();
    on_file(&["queues"]).await.failed(1, "has no tables");
    assert_eq!(files(), [0]);
    assert_eq!(on_file(&["migrate"]).await.code, 0);
    assert_eq!(on_file(&["queues", "--json"]).await.out, "[]\n");
}

pub async fn sources_of_the_url(fx: Fixture) {
    fx.publish(job(0)).await;
    let (folder, wrong) = (tempfile::tempdir().unwrap(), "sqlite://wrong.db");
    let queues = async |url: Option<&str>, more: &[&str]| {
        feed(
            bare(&["queues"])
                .args(more)
                .envs(url.map(|url| ("POSTRIDER_URL", url)))
                .current_dir(&folder),
            b"",
        )
        .await
    };
    queues(None, &[]).await.failed(2, "--url");
    let server = fx.url.split_once('?').unwrap().0;
    std::fs::write(
        folder.path().join("postrider.toml"),
        format!("url = {server:?}\nnamespace = {:?}", fx.namespace),
    )
    .unwrap();
    assert!(queues(None, &[]).await.out.contains("jobs"));
    queues(Some(wrong), &[]).await.failed(2, "wrong.db");
    assert!(queues(Some(wrong), &["--url", &fx.url]).await.out.contains("jobs"));
    queues(None, &["--config", "other.toml"]).await.failed(2, "other.toml");
    assert!(run(&fx, &["peek", "josb"]).await.err.contains("did you mean `jobs`"));
    assert!(run(&fx, &["completions", "bash"]).await.out.contains("--skip-bad"));
}

pub async fn control_characters(fx: Fixture) {
    const HOSTILE: &str = "x\u{1b}[2J\u{9b}0m\u{7}\r\u{7f}\u{202e}y";
    let reject = |raw: RawMessage| async move { Outcome::reject(raw.as_text().unwrap()) };
    let _worker = fx.start(Consumer::new().queue("q").handle("reject", reject)).await;
    let message = RawMessage::text(HOSTILE).header("note", HOSTILE);
    fx.bus.publish(&message).to_queue("q").message_id(HOSTILE).await.unwrap();
    fx.bus.publish(&message).to_queue("idle").await.unwrap();
    fx.dead_letters("q", 1).await;
    for arguments in [
        &["peek", "idle"][..],
        &["peek", "idle", "--full"],
        &["dead", "list"],
        &["dead", "list", "--messages"],
        &["dead", "show", HOSTILE],
        &["dead", "export"],
        &["peek", HOSTILE],
    ] {
        for form in [&[][..], &["--json"]] {
            let ran = run(&fx, &[arguments, form].concat()).await;
            let all = ran.out + &ran.err;
            assert!(
                (all.contains("{1b}") || all.contains("u001b"))
                    && all.chars().all(|letter| letter == '\n'
                        || letter == '…'
                        || (' '..='~').contains(&letter)),
                "{arguments:?}: {all:?}"
            );
        }
    }
    assert_eq!(json(&fx, &["peek", "idle"]).await[0]["body"], HOSTILE);
}

pub async fn closed_pipe(fx: Fixture) {
    fx.bus.publish_all(&jobs(0..3000)).await.unwrap();
    for arguments in [
        &["peek", "jobs", "-n", "3000"][..],
        &["peek", "jobs", "-n", "3000", "--json"],
        &["completions", "bash"],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = soon(
            "its end",
            command(&fx, arguments).stdout(writer).spawn().unwrap().wait_with_output(),
        )
        .await
        .unwrap();
        assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
    }
}

/// With a body, it is a POST.
async fn ask(
    url: &str,
    headers: &[(&str, &str)],
    body: &'static str,
) -> hyper::Response<hyper::body::Incoming> {
    let request =
        hyper::Request::builder().uri(url).method(if body.is_empty() { "GET" } else { "POST" });
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    Client::builder(TokioExecutor::new())
        .build_http()
        .request(request.body(Full::<Bytes>::from(body)).unwrap())
        .await
        .unwrap()
}

pub async fn dashboard_access(fx: Fixture) {
    const PURGE: &str = r#"{"action":"purge","queue":"jobs","state":"ready"}"#;
    const AS_JSON: (&str, &str) = ("content-type", "application/json");
    fx.publish(job(0)).await;
    run(&fx, &["dashboard", "--listen", "0.0.0.0:0"]).await.failed(2, "needs --token-file");
    run(&fx, &["dashboard", "--token", "short"]).await.failed(2, "16 or more");

    let (_open, url) = serve(&fx, &[]).await;
    let (overview, actions) = (format!("{url}api/overview"), format!("{url}api/actions"));
    assert_eq!(ask(&overview, &[("origin", url.trim_end_matches('/'))], "").await.status(), 200);
    for header in [
        ("host", "rebound.example"),
        ("origin", "http://other.example"),
        ("origin", "null"),
        ("sec-fetch-site", "same-site"),
        ("x-forwarded-for", "192.0.2.1"),
    ] {
        assert_eq!(ask(&overview, &[header], "").await.status(), 403, "{header:?}");
        assert_eq!(ask(&actions, &[header, AS_JSON], PURGE).await.status(), 403, "{header:?}");
    }
    assert_eq!(ask(&actions, &[("content-type", "text/plain")], PURGE).await.status(), 415);
    let page = ask(&format!("{url}index.html"), &[], "").await;
    assert!(
        page.headers()["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'none'")
    );

    let (_guarded, url) = serve(&fx, &["--token", "0123456789abcdef", "--read-only"]).await;
    let (overview, token) =
        (format!("{url}api/overview"), ("authorization", "Bearer 0123456789abcdef"));
    for (headers, status) in
        [(&[][..], 401), (&[("authorization", "Bearer 0123456789abcdeX")], 401), (&[token], 200)]
    {
        assert_eq!(ask(&overview, headers, "").await.status(), status);
    }
    assert_eq!(ask(&format!("{url}api/actions"), &[token, AS_JSON], PURGE).await.status(), 403);
    assert_eq!(fx.counts("jobs").await.ready, 1);
    assert_eq!(ask(&actions, &[AS_JSON], PURGE).await.status(), 200);
    assert_eq!(fx.counts("jobs").await.ready, 0);
}

pub async fn mounted_dashboard(fx: Fixture) {
    let app = axum::Router::new()
        .nest_service(
            "/ops/bus",
            Dashboard::new(&fx.bus, Access::checked_elsewhere(["Admin.example"])).router(),
        )
        .nest("/local", Dashboard::new(&fx.bus, Access::loopback()).router());
    let listener =
        tokio::net::TcpListener::bind(SocketAddr::from(([127, 0, 0, 1], 0))).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());

    assert_eq!(
        ask(&format!("{url}/ops/bus"), &[], "").await.headers()["location"],
        "./bus/index.html"
    );
    assert_eq!(
        ask(&format!("{url}/ops/bus/"), &[], "").await.headers()["location"],
        "./index.html"
    );
    assert_eq!(
        ask(&format!("{url}/ops/bus/api/overview"), &[("host", "admin.example:443")], "")
            .await
            .status(),
        200
    );
    assert_eq!(ask(&format!("{url}/ops/bus/api/overview"), &[], "").await.status(), 403);
    // Served without its peers' addresses, it cannot tell who is local.
    assert_eq!(ask(&format!("{url}/local/api/overview"), &[], "").await.status(), 403);
}
