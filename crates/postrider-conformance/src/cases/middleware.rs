use postrider::{
    Batch, BoxError, Consumer, DeadReason, Delivery, Envelope, ErrorKind, Handling, Message,
    Middleware, Outcome, Publishing, RawMessage, Receipt,
};

use super::{Job, explode, job, jobs, millis, quickly, recorder};
use crate::{Fixture, Probe};

cases! {
    middleware_nests_around_each_publish_and_attempt,
    what_a_middleware_changes_lasts_for_one_attempt,
    a_middleware_can_refuse_one_message_of_a_batch,
    a_middleware_has_the_last_word_on_an_attempt,
    poison_stays_poison_behind_a_middleware,
    a_batch_is_whole_behind_a_middleware,
    a_reply_passes_both_ways if replies,
    a_bound_header_that_a_middleware_sets_counts_for_uniqueness if unique,
}

tokio::task_local!(static INSIDE: &'static str);

/// Adds its name to a header, and notes when it is entered and left.
struct Stamp(&'static str, Probe<String>);

impl Middleware for Stamp {
    async fn publish(
        &self,
        mut envelope: Envelope,
        next: Publishing<'_>,
    ) -> Result<Receipt, BoxError> {
        let trail = format!("{}{}", envelope.headers.text("trail").unwrap_or_default(), self.0);
        envelope.headers.insert("trail", trail);
        envelope.properties.correlation_id = Some(self.0.into());
        Ok(next.run(envelope).await?)
    }

    async fn handle(&self, envelope: Envelope, next: Handling<'_>) -> Result<Outcome, BoxError> {
        self.1.record(format!("into {}", self.0));
        let outcome = INSIDE.scope(self.0, next.run(envelope)).await;
        self.1.record(format!("out of {} with {outcome:?}", self.0));
        Ok(outcome?)
    }
}

/// Stores each body back to front, and refuses the job with the id 13.
struct Mirror;

impl Middleware for Mirror {
    async fn publish(
        &self,
        mut envelope: Envelope,
        next: Publishing<'_>,
    ) -> Result<Receipt, BoxError> {
        if envelope.body == r#"{"id":13}"# {
            return Err("an unlucky job".into());
        }
        envelope.body = envelope.body.iter().rev().copied().collect();
        Ok(next.run(envelope).await?)
    }

    async fn handle(
        &self,
        mut envelope: Envelope,
        next: Handling<'_>,
    ) -> Result<Outcome, BoxError> {
        tokio::time::sleep(millis(fastrand::u64(..5))).await;
        envelope.body = envelope.body.iter().rev().copied().collect();
        Ok(next.run(envelope).await?)
    }
}

async fn middleware_nests_around_each_publish_and_attempt(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let bus =
        fx.bus.clone().middleware(Stamp("a", probe.clone())).middleware(Stamp("b", probe.clone()));
    let record = move |_: Job, delivery: Delivery| async move {
        let (trail, id) =
            (delivery.headers().text("trail").unwrap(), delivery.correlation_id().unwrap());
        probe.record(format!("{trail} {id} inside {}", INSIDE.get()));
    };
    let worker = bus.worker("test").handler(record).start().await.unwrap();
    bus.publish(&job(1)).await.unwrap();
    let expected =
        ["into a", "into b", "ab b inside b", "out of b with Ok(Ack)", "out of a with Ok(Ack)"];
    assert_eq!(seen.take(5).await, expected);
    fx.finish(worker, "jobs", 0).await;
}

async fn what_a_middleware_changes_lasts_for_one_attempt(fx: Fixture) {
    let (bus, (probe, seen)) = (fx.bus.clone().middleware(Mirror), Probe::pair());
    let fail = move |job: Job| async move {
        probe.record(job.id);
        Err::<(), _>("it broke")
    };
    let worker =
        bus.worker("test").consumer(Consumer::new().retry(quickly(2)).handle("fail", fail));
    let worker = worker.start().await.unwrap();
    bus.publish(&job(1)).await.unwrap();
    let letter = fx.dead_letters("jobs", 1).await.remove(0);
    let failure = letter.failure().unwrap();
    assert_eq!(
        (&letter.body[..], failure.handler.as_deref(), &*failure.error),
        (&br#"}1:"di"{"#[..], Some("fail"), "it broke")
    );
    bus.republish("jobs", &letter).await.unwrap();
    assert_eq!(seen.take(4).await, [1; 4]);
    fx.finish(worker, "jobs", 2).await;
}

async fn a_middleware_can_refuse_one_message_of_a_batch(fx: Fixture) {
    let bus = fx.bus.clone().middleware(Mirror);
    let error = bus.publish_all(&jobs(0..20)).await.unwrap_err();
    assert_eq!((error.kind(), error.failed_indices()), (ErrorKind::Failed, vec![13]));
    assert!(error.to_string().contains("an unlucky job"), "{error}");
    let unrouted = bus.publish(&job(1)).to_exchange("nowhere").await;
    assert_eq!(unrouted.unwrap_err().kind(), ErrorKind::Unroutable);
    let (consumer, seen) = recorder::<Job>();
    let worker = bus.worker("test").consumer(consumer.concurrency(1)).start().await.unwrap();
    assert_eq!(seen.take(19).await, [jobs(0..13), jobs(14..20)].concat());
    fx.finish(worker, "jobs", 0).await;
}

async fn a_middleware_has_the_last_word_on_an_attempt(fx: Fixture) {
    struct Fickle;

    impl Middleware for Fickle {
        async fn handle(
            &self,
            envelope: Envelope,
            next: Handling<'_>,
        ) -> Result<Outcome, BoxError> {
            match next.delivery().attempt() {
                1 => explode("in a middleware"),
                2 => std::future::pending().await,
                3 => next
                    .run(envelope)
                    .await
                    .map_err(Into::into)
                    .and(Err("after the handler".into())),
                _ => Ok(next.run(envelope).await.map(|_| Outcome::reject("in the end"))?),
            }
        }
    }

    let (bus, (consumer, seen)) = (fx.bus.clone().middleware(Fickle), recorder::<Job>());
    let worker = bus
        .worker("test")
        .consumer(consumer.timeout(millis(100)).retry(quickly(9)))
        .start()
        .await
        .unwrap();
    fx.publish(job(1)).await;
    let letter = fx.dead_letters("jobs", 1).await.remove(0);
    let failure = letter.failure().unwrap();
    assert_eq!(
        (letter.attempts(), failure.handler.as_deref(), &*failure.error),
        (4, Some("middleware"), "in the end")
    );
    assert_eq!(seen.rest(), [job(1)]);
    fx.finish(worker, "jobs", 1).await;
}

async fn poison_stays_poison_behind_a_middleware(fx: Fixture) {
    let bus = fx.bus.clone().middleware(Mirror);
    let worker = bus.worker("test").consumer(recorder::<Job>().0).start().await.unwrap();
    fx.bus.publish(&RawMessage::text("no JSON")).to_queue("jobs").await.unwrap();
    let letter = fx.dead_letters("jobs", 1).await.remove(0);
    assert_eq!(
        (&letter.body[..], letter.failure().unwrap().reason),
        (&b"no JSON"[..], DeadReason::Undecodable)
    );
    fx.finish(worker, "jobs", 1).await;
}

async fn a_batch_is_whole_behind_a_middleware(fx: Fixture) {
    let (bus, (probe, seen)) = (fx.bus.clone().middleware(Mirror), Probe::pair());
    bus.publish_all(&jobs(0..10)).await.unwrap();
    let record = move |batch: Batch<Job>| async move { probe.record(batch.to_vec()) };
    let consumer =
        Consumer::new().batch_size(10).batch_wait(millis(60_000)).handle("record", record);
    let worker = bus.worker("test").consumer(consumer).start().await.unwrap();
    assert_eq!(seen.next().await, jobs(0..10));
    fx.finish(worker, "jobs", 0).await;
}

async fn a_reply_passes_both_ways(fx: Fixture) {
    #[derive(Message)]
    #[message(reply = Job)]
    struct Echo {
        number: u32,
    }

    let bus = fx.bus.clone().middleware(Mirror);
    let _worker = bus
        .worker("test")
        .handler(|Echo { number }| async move { job(number) })
        .start()
        .await
        .unwrap();
    assert_eq!(bus.request(&Echo { number: 12 }).await.unwrap(), job(12));
    let error = bus.request(&Echo { number: 13 }).await.unwrap_err();
    assert!(
        error.to_string().contains("cannot send the reply: a middleware failed: an unlucky job"),
        "{error}"
    );
}

async fn a_bound_header_that_a_middleware_sets_counts_for_uniqueness(fx: Fixture) {
    #[derive(Message)]
    #[message(unique)]
    struct Rebuild {
        #[header]
        trail: Option<String>,
    }

    for (name, is_duplicate) in [("a", false), ("b", false), ("a", true)] {
        let bus = fx.bus.clone().middleware(Stamp(name, Probe::pair().0));
        assert_eq!(
            bus.publish(&Rebuild { trail: None }).await.unwrap().is_duplicate(),
            is_duplicate
        );
    }
}
