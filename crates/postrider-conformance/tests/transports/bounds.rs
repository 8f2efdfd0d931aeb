//! Time and memory at and past the limits. Each case is measured in a process of its own, whose
//! heap is capped: one that passes the cap is aborted.

use std::alloc::System;
use std::time::{Duration, Instant};

use cap::Cap;
use cpu_time::ProcessTime;
use postrider::{Bus, Consumer, Envelope, Headers, Json, Message, RawMessage, Value, limits};
use postrider_conformance::{Fixture, Job, Probe, Suite, Target, job, jobs, recorder};

use crate::errand::Errand;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

const MIB: usize = 1 << 20;

/// What "quickly" means in a build that is not optimised, on a machine that is busy.
const QUICKLY: Duration = Duration::from_secs(20);

const LARGE_BODIES: usize = 40;
const FALLING_DUE: usize = 20_000;

pub fn add_cases(suite: Suite, target: &Target) -> Suite {
    suite.case(target, "input_far_past_a_limit_is_refused_quickly", |fx| run(fx, "refusals"))
}

pub fn add_growth_case(suite: Suite, target: &Target) -> Suite {
    suite.heavy_case(target, "ten_times_the_input_costs_ten_times_as_much", |fx| run(fx, "growth"))
}

pub fn add_worker_cases(suite: Suite, target: &Target) -> Suite {
    suite.heavy_case(target, "a_slow_worker_holds_few_large_bodies", large_bodies).heavy_case(
        target,
        "a_worker_holds_few_of_many_that_fall_due",
        falling_due,
    )
}

async fn run(fx: Fixture, errand: &str) {
    print!("{}", Errand::start(&[], errand, &fx.url).finish().await);
}

/// From now on, the process may have this much more on its heap than it has.
fn allow(bytes: usize) {
    HEAP.set_limit(HEAP.allocated() + bytes).unwrap();
}

type AnyJson = Json<serde_json::Value>;

fn with_body(body: impl Into<postrider::Bytes>, encoding: &str) -> Envelope {
    let mut envelope = Envelope::default();
    (envelope.body, envelope.properties.content_encoding) = (body.into(), Some(encoding.into()));
    envelope
}

fn gzip(text: String) -> postrider::Bytes {
    #[derive(Message)]
    #[message(content_encoding = "gzip")]
    struct Packed {
        text: String,
    }
    let mut envelope = Envelope::default();
    Packed { text }.encode(&mut envelope).unwrap();
    envelope.body
}

/// The refusal may take a few times the largest body, and no more.
async fn check_refusal(cause: &str, refusal: impl Future<Output = String>) {
    allow(6 * limits::BODY_BYTES);
    let (started, said) = (Instant::now(), refusal.await);
    assert!(started.elapsed() < QUICKLY, "{said} took {:?}", started.elapsed());
    assert!(said.contains(cause) && said.len() <= limits::ERROR_TEXT_BYTES, "{cause}: {said}");
    HEAP.set_limit(usize::MAX).unwrap();
}

pub async fn refusals() {
    let bus = postrider::connect("memory://").await.unwrap();
    let (huge, plain) = ("x".repeat(2 * limits::BODY_BYTES), || bus.publish(&job(1)));
    let mut crowded = RawMessage::text("");
    let names = (0..500_000).map(|number: u32| (number.to_string().into(), Value::Null));
    crowded.headers = Headers::from_entries(names.collect());
    let deep = (0..=limits::HEADER_DEPTH).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
    let raw = |message: &RawMessage| bus.publish(message).to_queue("jobs");
    for (publish, cause) in [
        (raw(&RawMessage::text(huge.clone())), "the body is too large"),
        (bus.publish(&Json(huge.clone())).to_queue("jobs"), "the body is too large"),
        (plain().header("h", huge.clone()), "the size of the headers"),
        (raw(&crowded), "the size of the headers"),
        (raw(&RawMessage::text("").header("h", deep)), "the nesting of a header"),
        (plain().header(&huge, 1), "the limit is 150"),
        (plain().to_queue(&huge), "the limit is 150"),
        (plain().to_exchange(&huge), "the limit is 150"),
        (raw(&RawMessage::text("").named(&huge)), "the limit is 150"),
        (plain().to_exchange("e").subject(&huge), "the limit is 255"),
        (plain().message_id(&huge), "the limit is 255"),
        (plain().delay(Duration::MAX), "one year"),
    ] {
        check_refusal(cause, async { publish.await.unwrap_err().to_string() }).await;
    }
    for consumer in [recorder::<Job>().0.queue(&huge), recorder().0.bind("e", "#.".repeat(MIB))] {
        let worker = bus.worker("test").consumer(consumer);
        check_refusal("the limit is", async { worker.start().await.unwrap_err().to_string() })
            .await;
    }

    // Members of a gzip stream may follow each other, so this is 4 GiB.
    let bomb = with_body(gzip(" ".repeat(MIB)).repeat(4096), "gzip");
    for (envelope, cause) in [
        (bomb, "larger than the limit"),
        (with_body("[".repeat(limits::BODY_BYTES), ""), "recursion limit"),
        (with_body(r#"{"a":"#.repeat(MIB), ""), "recursion limit"),
    ] {
        check_refusal(cause, async { bus.decode::<AnyJson>(&envelope).err().unwrap().to_string() })
            .await;
    }
    // To name the field, the decoder has to pass all that the message has no use for.
    let padded = with_body(format!(r#"{{"x":[{}0],"id":""}}"#, r#"{"":0},"#.repeat(MIB / 2)), "");
    check_refusal("id: invalid type", async {
        bus.decode::<Job>(&padded).unwrap_err().to_string()
    })
    .await;
}

/// Publishes the messages and handles them. Returns the least processor time of a few tries, and the
/// bytes that one allocates.
async fn cost<M: Message + std::fmt::Debug>(
    bus: &Bus,
    messages: &[M],
    subject: &str,
) -> (Duration, usize) {
    let (consumer, seen) = recorder::<M>();
    let worker = bus.worker("test").consumer(consumer.queue("jobs").bind("work", "#.a.#.b"));
    let (worker, mut least) = (worker.start().await.unwrap(), (Duration::MAX, usize::MAX));
    for _ in 0..3 {
        let (started, before) = (ProcessTime::now(), HEAP.total_allocated());
        bus.publish_all(messages).to_exchange("work").subject(subject).await.unwrap();
        seen.take(messages.len()).await;
        least = (least.0.min(started.elapsed()), least.1.min(HEAP.total_allocated() - before));
    }
    worker.shutdown().await.unwrap();
    println!("{least:?}");
    least
}

pub async fn growth(url: &str) {
    let bus = &postrider::connect(url).await.unwrap();
    allow(512 * MIB);
    let costs = async |scale: usize| {
        let mut headed = RawMessage::text("");
        (0..scale * 400).for_each(|number| headed.headers.insert(number.to_string(), ""));
        let items = Vec::from_iter((0..scale * 10_000).map(|n| (n.to_string(), n as f64)));
        [
            ("text", cost(bus, &[Json("é".repeat(scale * 400_000))], "a.b").await),
            ("items", cost(bus, &[Json(items)], "a.b").await),
            ("headers", cost(bus, &[headed], "a.b").await),
            ("words", cost(bus, &jobs(0..100), &format!("{}b", "a.".repeat(scale * 12))).await),
            ("messages", cost(bus, &jobs(0..scale as u32 * 500), "a.b").await),
        ]
    };
    for ((what, usual), (_, tenfold)) in costs(1).await.into_iter().zip(costs(10).await) {
        let (time, bytes) =
            (tenfold.0.div_duration_f64(usual.0), tenfold.1 as f64 / usual.1 as f64);
        println!("ten times the {what}: {time:.1} times the time, {bytes:.1} times the bytes");
        // A cost that grows with the square would be a hundredfold.
        assert!(time < 50.0 && bytes < 20.0, "{what}: {usual:?}, and then {tenfold:?}");
    }
}

async fn large_bodies(fx: Fixture) {
    // Small ones make the worker fetch thousands ahead.
    fx.bus.publish_all(&jobs(0..10_000)).await.unwrap();
    let large = RawMessage::bytes(vec![7; limits::BODY_BYTES]);
    for _ in 0..LARGE_BODIES {
        fx.bus.publish(&large).to_queue("jobs").await.unwrap();
    }
    // These make the mean size small again.
    fx.bus.publish_all(&jobs(0..500)).await.unwrap();
    run(fx, "large").await;
}

/// The queue holds 320 MiB.
pub async fn handle_large_bodies(url: &str) {
    let (bus, (probe, seen)) = (postrider::connect(url).await.unwrap(), Probe::pair());
    let slow = move |raw: RawMessage| async move {
        if raw.body.len() > MIB {
            tokio::time::sleep(Duration::from_millis(200)).await;
            probe.record(raw.body.len());
        }
    };
    let consumer = Consumer::new().queue("jobs").concurrency(2).handle("slow", slow);
    let sizes = within(224 * MIB, &bus, consumer, seen.take(LARGE_BODIES)).await;
    assert_eq!(sizes, [limits::BODY_BYTES; LARGE_BODIES]);
}

async fn falling_due(fx: Fixture) {
    let batch = vec![RawMessage::bytes(vec![7; 2000]); FALLING_DUE];
    fx.bus.publish_all(&batch).to_queue("jobs").delay(Duration::from_millis(100)).await.unwrap();
    run(fx, "due").await;
}

/// The queue holds 38 MiB.
pub async fn handle_what_falls_due(url: &str) {
    let (bus, (probe, seen)) = (postrider::connect(url).await.unwrap(), Probe::pair());
    let count = move |_: RawMessage| async move {
        tokio::time::sleep(Duration::from_millis(1)).await;
        probe.record(());
    };
    let consumer = Consumer::new().queue("jobs").handle("count", count);
    within(24 * MIB, &bus, consumer, seen.take(FALLING_DUE)).await;
}

async fn within<T>(
    bytes: usize,
    bus: &Bus,
    consumer: Consumer<RawMessage>,
    done: impl Future<Output = T>,
) -> T {
    allow(bytes);
    let worker = bus.worker("test").consumer(consumer).start().await.unwrap();
    let result = done.await;
    worker.shutdown().await.unwrap();
    println!("the heap's peak: {} MiB", HEAP.max_allocated() / MIB);
    result
}
