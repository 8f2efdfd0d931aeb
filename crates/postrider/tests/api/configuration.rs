use std::time::Duration;

use postrider::{Config, Consumer, Message, Retry, TestBus};

use super::assert_says;

fn load(toml: &str) -> postrider::Result<Config> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, toml).unwrap();
    Config::load(file.path())
}

/// The test program is run again, as variables belong to the whole process.
fn with_variables(test: &str, variables: &[(&str, &str)]) -> bool {
    if std::env::var_os("IS_CHILD").is_some() {
        return true;
    }
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", &format!("configuration::{test}")]).env_clear().env("IS_CHILD", "1");
    let output = again.envs(variables.iter().copied()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
    false
}

#[derive(Message)]
#[message(exchange = "orders")]
struct OrderPlaced;

#[derive(Message)]
#[message(queue = "emails")]
struct Email;

#[derive(Message)]
#[message(queue = "plain")]
struct Plain;

#[tokio::test(start_paused = true)]
async fn variables_outrank_a_queues_entry_then_the_code_then_the_rest() {
    let variables = [
        ("POSTRIDER_HOST_ID", "web-7"),
        ("POSTRIDER_RETRY__ATTEMPTS", "4"),
        ("POSTRIDER_QUEUES__SHOP_ORDERPLACED__CONCURRENCY", "9"),
    ];
    if !with_variables("variables_outrank_a_queues_entry_then_the_code_then_the_rest", &variables) {
        return;
    }
    let toml = "\u{feff}host_id = 'file'\r\nconcurrency = 3\r\ntimeout = '2m'\r\n\r\n[retry]\r\nattempts = 9\r\n\
        [queues.'shop.OrderPlaced']\r\nconcurrency = 8\r\ntimeout = '1s'\r\nretry = { attempts = 2 }\r\n\
        [queues.elsewhere]\r\nworker = 'other'\r\n";
    let bus = TestBus::new().with(|bus| bus.configure(&load(toml).unwrap()));
    async fn hang<M: Message>(_: M) {
        std::future::pending().await
    }
    fn own<M: Message>() -> Consumer<M> {
        Consumer::new()
            .concurrency(5)
            .timeout(Duration::from_secs(7))
            .retry(Retry::never())
            .handle("hang", hang::<M>)
    }
    let worker = bus
        .worker("shop")
        .consumer(own::<OrderPlaced>())
        .consumer(own::<Email>())
        .handler(hang::<Plain>);
    let worker = worker.start().await.unwrap();
    assert_eq!(
        Vec::from_iter(worker.health().consumers.iter().map(|consumer| consumer.concurrency)),
        [5, 3, 9]
    );

    tokio::try_join!(bus.publish(&OrderPlaced), bus.publish(&Email), bus.publish(&Plain)).unwrap();
    bus.idle().await;
    for (queue, attempts, timeout) in
        [("shop.OrderPlaced", 2, "1s"), ("emails", 1, "7s"), ("plain", 4, "120s")]
    {
        let letter = bus.admin().dead_letters(queue, 0, 1).await.unwrap().remove(0);
        let failure = letter.failure().unwrap();
        assert_eq!((letter.attempts(), &*failure.host), (attempts, "web-7"));
        assert_eq!(failure.error, format!("timed out after {timeout}"));
    }
}

#[tokio::test]
async fn a_mistake_is_named_and_no_password_is() {
    if !with_variables("a_mistake_is_named_and_no_password_is", &[]) {
        return;
    }
    for (toml, words) in [
        ("concurency = 3", &["concurency"][..]),
        ("[queues.emails]\ntimeot = '1s'", &["timeot", "queues.emails"]),
        ("timeout = 30", &["timeout", "a number and a unit"]),
        ("lease = 'soon'", &["lease", "soon"]),
        ("concurrency = 'many'", &["concurrency", "many"]),
        ("concurrency = -1", &["concurrency"]),
        ("concurrency = 2.5", &["concurrency"]),
        ("[retry]\nattempts = true", &["retry.attempts"]),
        ("[queues.emails]\nrate_limit = '5'", &["rate_limit", "100/s"]),
        ("\nurl = amqp://user:hunter2@host", &["line 2"]),
    ] {
        let error = load(toml).expect_err(toml).to_string();
        words.iter().for_each(|word| assert_says(&error, word));
        assert!(!error.contains("hunter2"), "{error}");
    }
    assert!(
        !format!("{:?}", load("url = 'amqp://user:hunter2@host'").unwrap()).contains("hunter2")
    );
    assert_says(Config::load("absent.toml").unwrap_err(), "absent.toml");

    for (toml, words) in [
        ("", "no `url`"),
        ("url = 'memory://'\nnamespace = 'a&b'", "`namespace`"),
        (
            "url = 'memory://'\n[queues.email]\nconcurrency = 1",
            "unknown queue `email`; did you mean `emails`?",
        ),
        ("url = 'memory://'\n[queues.email]", "unknown queue `email`"),
        ("url = 'memory://'\nconcurrency = 0", "the concurrency is 0"),
        ("url = 'memory://'\nlease = '1ms'", "the lease is 1ms"),
        ("url = 'memory://'\nretry.attempts = 0", "at least 1 attempt"),
    ] {
        let starting = async {
            postrider::connect_with(&load(toml)?)
                .await?
                .worker("shop")
                .handler(|_: Email| async {})
                .start()
                .await
        };
        assert_says(starting.await.expect_err(toml), words);
    }
}

#[test]
fn an_unknown_variable_is_named() {
    if with_variables("an_unknown_variable_is_named", &[("POSTRIDER_TIME_OUT", "1s")]) {
        assert_says(
            Config::from_env().unwrap_err(),
            "POSTRIDER_* variables: unknown field `time_out`",
        );
    }
}
