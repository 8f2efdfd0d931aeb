use std::time::Duration;

use postrider::transport::QueueCounts;
use postrider::{Bus, Consumer, Envelope, Message, Uuid, Worker};
use tokio::time::{sleep, timeout};

use crate::Target;

/// How long a case waits for what should happen. It is only there so that a failure ends.
const PATIENCE: Duration = Duration::from_secs(60);

/// What one case works with: a bus in a namespace of its own.
#[derive(Clone)]
pub struct Fixture {
    /// The bus.
    pub bus: Bus,
    /// Its URL.
    pub url: String,
    /// The namespace in that URL.
    pub namespace: String,
    pub(crate) target: Target,
}

impl Fixture {
    pub(crate) async fn open(target: Target) -> Self {
        let server = target.url.as_deref().expect("this transport has no server to test on");
        let namespace = format!("t{:012x}", Uuid::now_v7().as_u128() & 0xffff_ffff_ffff);
        let separator = if server.contains('?') { '&' } else { '?' };
        let url = format!("{server}{separator}namespace={namespace}");
        let bus = (target.connect)(url.clone()).await.expect("a connection");
        Self { bus, url, namespace, target }
    }

    /// Another bus on the same broker, with connections of its own if the transport has any.
    pub async fn second_bus(&self) -> Bus {
        if !self.bus.transport().capabilities().durable {
            return self.bus.clone();
        }
        (self.target.connect)(self.url.clone()).await.expect("a second connection")
    }

    /// The same, with a bus on another URL.
    pub async fn on(&self, url: &str) -> Self {
        let bus = (self.target.connect)(url.into()).await.expect("a connection");
        Self { bus, url: url.into(), ..self.clone() }
    }

    /// Starts a worker with one consumer.
    pub async fn start<M: Message>(&self, consumer: Consumer<M>) -> Worker {
        self.bus.worker("test").consumer(consumer).start().await.expect("a worker")
    }

    /// Publishes a message to its own route.
    pub async fn publish<M: Message>(&self, message: M) {
        self.bus.publish(&message).await.expect("a publish");
    }

    /// The queue's counts.
    pub async fn counts(&self, queue: &str) -> QueueCounts {
        self.bus.admin().counts(queue).await.expect("counts")
    }

    /// Waits until the queue has this many dead letters, and returns them.
    pub async fn dead_letters(&self, queue: &str, count: usize) -> Vec<Envelope> {
        eventually("dead letters", async || self.counts(queue).await.dead >= Some(count as u64))
            .await;
        let letters =
            self.bus.admin().dead_letters(queue, 0, count + 1).await.expect("dead letters");
        assert_eq!(letters.len(), count, "{letters:#?}");
        letters
    }

    /// Shuts the worker down, and checks that the queue holds `dead` dead letters and no more.
    pub async fn finish(&self, worker: Worker, queue: &str, dead: u64) {
        soon("the shutdown", worker.shutdown()).await.expect("a clean shutdown");
        let left = self.counts(queue).await;
        let found = (left.ready, left.delayed.unwrap_or(0), left.running.unwrap_or(0), left.dead);
        assert_eq!(found, (0, 0, 0, Some(dead)), "left in {queue:?}: {left:?}");
    }
}

/// Awaits a future, and panics if it takes unreasonably long.
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Waits for a state that nothing announces, by asking for it again and again.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}
