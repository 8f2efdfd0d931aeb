use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use postrider::transport::{Demand, Lane, QueueSpec};
use postrider::{
    Column, Consumer, Delivery, Envelope, ErrorKind, Filter, HeaderValue, Message, Outcome, Uuid,
};

use super::{HOUR, Job, job, quickly, recorder};
use crate::{Fixture, Probe, eventually};

cases! {
    a_filter_is_unsupported_unless_the_transport_has_columns,
    messages_that_do_not_match_stay_for_other_consumers if columns,
    a_closure_is_asked_again_and_can_pause if columns,
    columns_survive_a_retry_death_and_being_sent_again if columns,
    a_column_can_be_set_on_a_publish_and_is_null_without if columns,
    a_value_that_a_column_cannot_hold_fails_alone if columns,
    two_types_for_one_column_are_named if columns,
    an_index_changes_no_order if columns,
    random_filters_pick_what_they_pick_in_memory if columns,
}

#[derive(Message, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[message(queue = "jobs")]
struct Report {
    #[column(index)]
    day: i32,
}

fn reports(days: impl IntoIterator<Item = i32>) -> Vec<Report> {
    days.into_iter().map(|day| Report { day }).collect()
}

async fn a_filter_is_unsupported_unless_the_transport_has_columns(fx: Fixture) {
    fx.publish(Report { day: 1 }).await;
    let started =
        fx.bus.worker("test").consumer(recorder::<Report>().0.filter(Filter::none())).start().await;
    let published = fx.bus.publish(&job(1)).column("shard", 1).await;
    let expected = (!fx.bus.transport().capabilities().columns).then_some(ErrorKind::Unsupported);
    assert_eq!([started.err().map(|e| e.kind()), published.err().map(|e| e.kind())], [expected; 2]);
}

async fn messages_that_do_not_match_stay_for_other_consumers(fx: Fixture) {
    fx.bus.publish_all(&reports(0..7)).await.unwrap();
    let (consumer, seen) = recorder::<Report>();
    let worker = fx.start(consumer.clone().filter(Report::columns().day.between(2, 3))).await;
    fx.second_bus().await.publish_all(&reports([6, 3])).await.unwrap();
    assert_eq!(seen.sorted(3).await, reports([2, 3, 3]));
    worker.shutdown().await.unwrap();
    let worker = fx.start(consumer.filter(Filter::all())).await;
    assert_eq!(seen.sorted(6).await, reports([0, 1, 4, 5, 6, 6]));
    fx.finish(worker, "jobs", 0).await;
}

async fn a_closure_is_asked_again_and_can_pause(fx: Fixture) {
    fx.bus.publish_all(&reports(1..4)).await.unwrap();
    let (today, asked) = (Arc::new(AtomicI32::new(0)), Arc::new(AtomicI32::new(0)));
    let (day, count) = (today.clone(), asked.clone());
    let filter = move || {
        count.fetch_add(1, Ordering::SeqCst);
        match day.load(Ordering::SeqCst) {
            0 => Filter::none(),
            -1 => Filter::sql("day = :unbound"),
            day => Report::columns().day.eq(day),
        }
    };
    let (consumer, seen) = recorder::<Report>();
    let worker = fx.start(consumer.filter(filter)).await;
    for (pause, day) in [(0, 2), (-1, 1), (9, 3)] {
        today.store(pause, Ordering::SeqCst);
        asked.store(0, Ordering::SeqCst);
        eventually("more questions", async || asked.load(Ordering::SeqCst) >= 2).await;
        seen.assert_quiet();
        today.store(day, Ordering::SeqCst);
        assert_eq!(seen.next().await, Report { day });
    }
    fx.finish(worker, "jobs", 0).await;
}

async fn columns_survive_a_retry_death_and_being_sent_again(fx: Fixture) {
    let (probe, seen) = Probe::pair();
    let fail = move |_: Report, delivery: Delivery| async move {
        probe.record(delivery.attempt());
        Outcome::Requeue
    };
    let worker = fx
        .start(
            Consumer::new()
                .filter(Report::columns().day.eq(5))
                .retry(quickly(2))
                .handle("fail", fail),
        )
        .await;
    fx.publish(Report { day: 5 }).await;
    fx.bus.republish("jobs", &fx.dead_letters("jobs", 1).await[0]).await.unwrap();
    assert_eq!(seen.take(4).await, [1, 2, 1, 2]);
    fx.finish(worker, "jobs", 2).await;
}

async fn a_column_can_be_set_on_a_publish_and_is_null_without(fx: Fixture) {
    // The name is new, so the column is added while the first message waits.
    let name = format!("c{}", fx.namespace);
    let column = Column::<Job, String>::named(&name);
    fx.publish(job(1)).await;
    fx.bus.publish(&job(2)).column(&name, String::from("eu")).await.unwrap();
    let (consumer, seen) = recorder::<Job>();
    for (filter, id) in [(column.ne("us"), 2), (column.is_null(), 1)] {
        let worker = fx.start(consumer.clone().filter(filter)).await;
        assert_eq!(seen.next().await, job(id));
        worker.shutdown().await.unwrap();
        seen.assert_quiet();
    }
}

async fn two_types_for_one_column_are_named(fx: Fixture) {
    #[derive(Message, Debug)]
    struct Named {
        #[column]
        day: String,
    }
    fx.publish(Report { day: 1 }).await;
    let bus = fx.second_bus().await;
    let (refused, stored) =
        tokio::join!(bus.publish(&Named { day: "Monday".into() }), bus.publish(&job(1)));
    stored.unwrap();
    let started = bus.worker("test").consumer(recorder::<Named>().0).start().await;
    for error in [refused.unwrap_err(), started.unwrap_err()] {
        assert!(
            error.to_string().contains("`day` is Integer in this database, and Text here"),
            "{error}"
        );
    }
}

async fn an_index_changes_no_order(fx: Fixture) {
    let days = || (0..60).map(|number| number * 7 % 5);
    fx.bus.publish_all(&reports(days().take(30))).await.unwrap();
    fx.bus.publish_all(&reports(days().skip(30))).await.unwrap();
    let (consumer, seen) = recorder::<Report>();
    let worker = fx.start(consumer.concurrency(1)).await;
    assert_eq!(seen.take(60).await, reports(days()));
    fx.finish(worker, "jobs", 0).await;
}

#[derive(HeaderValue, serde::Serialize, serde::Deserialize, Clone, Copy)]
enum Tier {
    Free,
    Paid,
}

/// Some of the names are words of SQL, or like those of the table's own columns.
#[derive(Message)]
#[message(queue = "jobs")]
struct Wide {
    #[column]
    id: u64,
    #[column]
    rank: Option<f32>,
    #[column("select")]
    label: Option<String>,
    #[column]
    is_open: bool,
    #[column]
    owner: Uuid,
    #[column]
    at: Option<SystemTime>,
    #[column]
    tier: Tier,
}

const LABELS: [&str; 9] = ["", "a", "A", "a ", "ä", "B", "'; --", "%", "😀"];
const RANKS: [f32; 5] = [-1.5, -0.0, 0.0, 0.1, 3e30];

fn time(random: &mut Rng) -> SystemTime {
    SystemTime::UNIX_EPOCH
        + Duration::from_micros(random.u64(0..3) + random.u64(0..3) * 4_000_000_000_000_000)
}

fn wide(random: &mut Rng, id: u64) -> Wide {
    Wide {
        id,
        rank: random.choice(RANKS).filter(|_| random.bool()),
        label: random.choice(LABELS).map(String::from).filter(|_| random.u8(0..5) > 0),
        is_open: random.bool(),
        owner: Uuid::from_u128(random.u128(0..4) << 126),
        at: random.bool().then(|| time(random)),
        tier: if random.bool() { Tier::Free } else { Tier::Paid },
    }
}

async fn a_value_that_a_column_cannot_hold_fails_alone(fx: Fixture) {
    let mut batch: Vec<_> =
        [0, u64::MAX, 2, 3, 4].map(|id| wide(&mut Rng::with_seed(1), id)).into();
    (batch[2].label, batch[3].label) = (Some("x".repeat(256)), Some("\0".into()));
    let error = fx.bus.publish_all(&batch).await.unwrap_err();
    assert_eq!(error.failed_indices(), [1, 2, 3]);
    assert!(error.to_string().contains("the column `id` cannot hold"), "{error}");
    assert_eq!(fx.counts("jobs").await.ready, 2);
}

fn random_filter(random: &mut Rng, depth: u8) -> Filter<Wide> {
    macro_rules! on {
        ($column:ident, $value:expr) => {{
            let column = Wide::columns().$column;
            match random.u8(0..9) {
                0 => column.eq($value),
                1 => column.ne($value),
                2 => column.lt($value),
                3 => column.le($value),
                4 => column.gt($value),
                5 => column.ge($value),
                6 => column.between($value, $value),
                7 => column.is_in([$value, $value].into_iter().take(random.usize(0..3))),
                _ => column.is_null(),
            }
        }};
    }
    match random.u8(if depth == 0 { 0..7 } else { 0..14 }) {
        0 => on!(id, random.u64(0..60)),
        1 => on!(rank, RANKS[random.usize(0..5)]),
        2 => on!(label, LABELS[random.usize(0..9)]),
        3 => on!(is_open, random.bool()),
        4 => on!(owner, Uuid::from_u128(random.u128(0..4) << 126)),
        5 => on!(at, time(random)),
        6 => on!(tier, if random.bool() { Tier::Free } else { Tier::Paid }),
        7..9 => random_filter(random, depth - 1).and(random_filter(random, depth - 1)),
        9..11 => random_filter(random, depth - 1).or(random_filter(random, depth - 1)),
        _ => random_filter(random, depth - 1).not(),
    }
}

/// The ids of the messages that a filter picks, which are then put back.
async fn picked(bus: &postrider::Bus, filter: &Filter<Wide>) -> Vec<u64> {
    let subscription = bus.transport().subscribe(&QueueSpec::new("jobs"), HOUR).await.unwrap();
    subscription.set_filter(&filter.clone().into_condition()).await.unwrap();
    let messages = subscription.receive(Demand::new(Lane::Main, 100, 1 << 20)).await.unwrap();
    subscription.close().await.unwrap();
    let id = |envelope: &Envelope| Wide::decode(envelope).unwrap().id;
    messages.iter().map(|message| id(&message.envelope)).collect()
}

async fn random_filters_pick_what_they_pick_in_memory(fx: Fixture) {
    let (mut random, memory) = (Rng::with_seed(5), postrider::connect("memory://").await.unwrap());
    let messages: Vec<_> = (0..60).map(|id| wide(&mut random, id)).collect();
    for bus in [&fx.bus, &memory] {
        bus.publish_all(&messages).await.unwrap();
    }
    // One filter is checked against plain Rust, so that the two cannot be wrong together.
    let expected =
        messages.iter().filter(|message| message.label.as_deref().is_none_or(|label| label >= "a"));
    let expected: Vec<_> = expected.map(|message| message.id).collect();
    assert_eq!(picked(&fx.bus, &Wide::columns().label.lt("a").not()).await, expected);
    for _ in 0..200 {
        let filter = random_filter(&mut random, 3);
        assert_eq!(picked(&fx.bus, &filter).await, picked(&memory, &filter).await, "{filter:?}");
    }
}
