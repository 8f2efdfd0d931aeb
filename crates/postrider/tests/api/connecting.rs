use std::time::Duration;

use postrider::transport::{
    Capabilities, Outgoing, QueueSpec, Subscription, Transport, async_trait,
};
use postrider::{Bus, Consumer, Error, ErrorKind, RawMessage, Result};

use crate::{assert_says, memory};

#[tokio::test]
async fn a_wrong_url_names_its_fault_and_never_a_password() {
    for (url, cause) in [
        ("", "is empty"),
        ("bus.db", "does not start with a scheme"),
        ("user:hunter2@host", "does not start with a scheme"),
        ("sqlit://bus.db", "did you mean `sqlite`"),
        ("kafka://user:hunter2@host", "unknown URL scheme `kafka`"),
        ("memory://user:hun?ter2@host", "percent-encode"),
        ("memory://?colour=hunter2", "unknown URL option `colour`"),
        ("memory://?namespace=a|b", "`namespace` is invalid"),
        ("memory://?namespace=a&namespace=b", "more than once"),
    ] {
        let error = postrider::connect(url).await.unwrap_err();
        assert_says(&error, cause);
        assert!(!format!("{error:?}").contains("ter2"), "{error:?}");
    }
    postrider::connect("\u{feff} MEMORY://?Namespace=a\r\n").await.unwrap();
}

#[cfg(not(feature = "sqlite"))]
#[tokio::test]
async fn a_url_whose_feature_is_off_names_the_feature() {
    assert_says(postrider::connect("sqlite://bus.db").await.unwrap_err(), "the feature `sqlite`");
}

#[tokio::test]
async fn each_memory_url_is_a_broker_of_its_own() {
    let (one, other) = (memory().await, memory().await);
    one.publish(&RawMessage::text("")).to_queue("q").await.unwrap();
    assert_eq!(one.clone().admin().counts("q").await.unwrap().ready, 1);
    assert_eq!(other.admin().counts("q").await.unwrap().ready, 0);
}

/// A user's transport with plain queues, which refuses any batch that has the body `bad`.
struct Picky(Bus);

#[async_trait]
impl Transport for Picky {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new("picky")
    }

    async fn declare(&self, queues: &[QueueSpec]) -> Result<()> {
        self.0.transport().declare(queues).await
    }

    async fn publish(
        &self,
        batch: &[Outgoing],
    ) -> Result<Vec<Result<postrider::transport::Published>>> {
        if batch.iter().any(|message| message.envelope.body == "bad") {
            return Err(Error::new(ErrorKind::Refused, "no"));
        }
        self.0.transport().publish(batch).await
    }

    async fn subscribe(&self, queue: &QueueSpec, lease: Duration) -> Result<Box<dyn Subscription>> {
        self.0.transport().subscribe(queue, lease).await
    }
}

#[tokio::test]
async fn what_a_transport_cannot_do_is_unsupported() {
    let (bus, raw) = (Bus::from_transport(Picky(memory().await)), RawMessage::text(""));
    let bound = Consumer::new().bind("x", "#").handle("h", |_: RawMessage| async {});
    for error in [
        bus.publish(&raw).to_exchange("x").await.unwrap_err(),
        bus.publish(&raw).priority(1).await.unwrap_err(),
        bus.worker("w").consumer(bound).start().await.unwrap_err(),
        bus.admin().counts("q").await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_says(error, "picky");
    }
}

#[tokio::test]
async fn a_message_that_spoils_its_batch_fails_alone() {
    let inner = memory().await;
    let batch: Vec<_> =
        (0..20).map(|n| RawMessage::text(if n % 7 == 3 { "bad" } else { "ok" })).collect();
    let bus = Bus::from_transport(Picky(inner.clone()));
    let error = bus.publish_all(&batch).to_queue("q").await.unwrap_err();
    assert_eq!(error.failed_indices(), [3, 10, 17]);
    assert_eq!(inner.admin().counts("q").await.unwrap().ready, 17);
}

#[test]
fn a_bus_outlives_the_runtime_that_first_used_it() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let bus = runtime().block_on(memory());
    let publish = || bus.publish(&RawMessage::text("")).to_queue("q");
    runtime().block_on(async {
        tokio::select! { biased; _ = publish() => {} () = async {} => {} }
    });
    runtime().block_on(publish()).unwrap();
}
