use std::collections::BTreeSet;

use futures_util::future::join;
use postrider::{Consumer, Delivery, Envelope, ErrorKind, Message, Outcome, RawMessage};

use super::{Event, Job, attempt_recorder, event, jobs, millis, quickly, recorder};
use crate::{Fixture, Probe, eventually};

cases! {
    dead_letters_are_grouped_searched_and_replayed_by_group,
    many_dead_letters_keep_their_order_through_every_look,
    an_edited_letter_goes_to_its_own_queue_alone if exchanges,
    a_replay_ends_though_its_letters_die_again,
    racing_replays_make_one_copy_each,
    an_interrupted_replay_loses_nothing,
    a_replay_starts_the_expiration_anew,
    a_key_picks_one_of_the_letters_with_an_id,
    a_letter_that_another_reads_is_not_counted_as_gone,
    a_letter_past_the_limits_blocks_no_replay,
}

fn ids(letters: &[Envelope]) -> Vec<u32> {
    letters.iter().map(|letter| Job::decode(letter).unwrap().id).collect()
}

/// Even jobs fail in one way, and odd ones in another.
fn rejecter() -> Consumer<Job> {
    Consumer::new().concurrency(1).handle("pay", |Job { id }: Job| async move {
        Outcome::reject(if id % 2 == 0 {
            format!("card {id} is Declined")
        } else {
            format!("no account {id}")
        })
    })
}

async fn bury(fx: &Fixture, count: u32) {
    fx.bus.publish_all(&jobs(0..count)).await.unwrap();
    let worker = fx.start(rejecter()).await;
    eventually("the dead letters", async || worker.stats().dead_lettered == u64::from(count)).await;
    fx.finish(worker, "jobs", count.into()).await;
}

async fn dead_letters_are_grouped_searched_and_replayed_by_group(fx: Fixture) {
    bury(&fx, 11).await;
    let dead = || fx.bus.admin().dead("jobs");
    let groups = dead().groups().await.unwrap().groups;
    let found: Vec<_> =
        groups.iter().map(|group| (&*group.pattern, &*group.example, group.count)).collect();
    assert_eq!(
        found,
        [("card # is Declined", "card 10 is Declined", 6), ("no account #", "no account 9", 5)]
    );
    assert_eq!(dead().among_oldest(3).groups().await.unwrap().letters, 3);
    assert_eq!(ids(&dead().containing("DECLINED").page(1, 2).await.unwrap()), [2, 4]);
    let seventh = dead().containing("\"id\":7").page(0, 9).await.unwrap();
    assert_eq!(ids(&seventh), [7]);

    assert_eq!(dead().with_ids([seventh[0].message_id(), "unknown"]).delete().await.unwrap(), 1);
    assert_eq!(dead().in_group(&groups[1].id).replay().await.unwrap(), 4);
    assert_eq!(ids(&dead().page(0, 99).await.unwrap()), [0, 2, 4, 6, 8, 10]);
    let (consumer, seen) = attempt_recorder();
    let worker = fx.start(consumer).await;
    assert_eq!(seen.sorted(4).await, [(1, 1), (3, 1), (5, 1), (9, 1)]);
    assert_eq!(dead().replay().await.unwrap(), 6);
    assert_eq!(seen.take(6).await.len(), 6);
    fx.finish(worker, "jobs", 0).await;
}

async fn many_dead_letters_keep_their_order_through_every_look(fx: Fixture) {
    bury(&fx, 2500).await;
    let dead = fx.bus.admin().dead("jobs");
    for (skip, limit) in [(0, 5), (1500, 100), (0, 3000), (40, 10), (0, 3000)] {
        let page = ids(&dead.page(skip as usize, limit as usize).await.unwrap());
        assert!(page.iter().copied().eq(skip..(skip + limit).min(2500)), "after {skip}: {page:?}");
    }
    assert_eq!(fx.counts("jobs").await.dead, Some(2500));
}

async fn an_edited_letter_goes_to_its_own_queue_alone(fx: Fixture) {
    let ((probe, seen), (bystander, seen_aside)) = (Probe::pair(), recorder::<Event>());
    let picky = move |event: Event, delivery: Delivery| async move {
        probe.record((
            delivery.message_id().to_owned(),
            delivery.subject().to_owned(),
            delivery.headers().len(),
        ));
        if event.kind == "bad" { Outcome::reject("bad") } else { Outcome::Ack }
    };
    let worker =
        fx.bus.worker("test").consumer(Consumer::new().queue("picky").handle("picky", picky));
    let worker = worker.consumer(bystander.queue("aside")).start().await.unwrap();
    let receipt = fx.bus.publish(&event("bad")).header("kept", 1).await.unwrap();
    let (id, subject, _) = seen.next().await;
    fx.dead_letters("picky", 1).await;

    let letter = fx.bus.admin().dead("picky").with_ids([receipt.message_id()]);
    let too_large = letter.replay_edited(|letter| letter.body = vec![0; 9 << 20].into()).await;
    assert_eq!(too_large.unwrap_err().kind(), ErrorKind::TooLarge);
    let repair = |letter: &mut Envelope| {
        letter.body = r#"{"kind":"good"}"#.into();
        letter.headers.insert("repaired", "yes");
    };
    assert_eq!(letter.replay_edited(repair).await.unwrap(), 1);
    assert_eq!(seen.next().await, (id, subject, 2));
    assert_eq!(seen_aside.next().await, event("bad"));
    fx.finish(worker, "picky", 0).await;
    assert_eq!((seen_aside.rest(), fx.counts("aside").await.ready), (vec![], 0));
}

async fn a_replay_ends_though_its_letters_die_again(fx: Fixture) {
    bury(&fx, 1500).await;
    let worker = fx.start(rejecter()).await;
    assert_eq!(fx.bus.admin().dead("jobs").replay().await.unwrap(), 1500);
    eventually("their second death", async || worker.stats().dead_lettered == 1500).await;
    fx.finish(worker, "jobs", 1500).await;
}

async fn racing_replays_make_one_copy_each(fx: Fixture) {
    bury(&fx, 1200).await;
    let (one, other) = (fx.bus.admin().dead("jobs"), fx.second_bus().await.admin().dead("jobs"));
    let (one, other) = join(one.replay(), other.replay()).await;
    let counts = fx.counts("jobs").await;
    assert_eq!((one.unwrap() + other.unwrap(), counts.ready, counts.dead), (1200, 1200, Some(0)));
}

async fn an_interrupted_replay_loses_nothing(fx: Fixture) {
    bury(&fx, 1500).await;
    let dead = fx.bus.admin().dead("jobs");
    // Each is dropped while the page with that letter is being replayed.
    for letters in [1, 40, 200] {
        let ((probe, reached), mut count) = (Probe::pair(), 0);
        let replaying = dead.replay_edited(|_| {
            count += 1;
            (count == letters).then(|| probe.record(()));
        });
        tokio::select! {
            _ = replaying => {}
            () = reached.next() => {}
        }
    }
    let ((consumer, seen), mut handled) = (recorder::<Job>(), BTreeSet::new());
    let _worker = fx.start(consumer).await;
    eventually("every letter", async || {
        dead.replay().await.unwrap();
        handled.extend(seen.rest());
        handled.len() == 1500
    })
    .await;
}

async fn a_replay_starts_the_expiration_anew(fx: Fixture) {
    let mut letter = Envelope::default();
    RawMessage::text(r#"{"id":7}"#).encode(&mut letter).unwrap();
    (letter.enqueued_at.0, letter.properties.expiration) = (1, Some(millis(60_000)));
    fx.bus.admin().add_dead_letters("jobs", &[letter]).await.unwrap();
    let (consumer, seen) = attempt_recorder();
    let worker = fx.start(consumer.retry(quickly(1))).await;
    assert_eq!(fx.bus.admin().dead("jobs").replay().await.unwrap(), 1);
    assert_eq!(seen.next().await, (7, 1));
    fx.finish(worker, "jobs", 0).await;
}

async fn a_key_picks_one_of_the_letters_with_an_id(fx: Fixture) {
    for id in 0..3 {
        fx.bus.publish(&Job { id }).message_id("same").await.unwrap();
    }
    let (_worker, admin) = (fx.start(rejecter()).await, fx.bus.admin());
    let key = admin.describe(&fx.dead_letters("jobs", 3).await[1]).key;
    assert_eq!(admin.dead("jobs").with_keys([key]).delete().await.unwrap(), 1);
    assert_eq!(ids(&admin.dead("jobs").with_ids(["same"]).page(0, 9).await.unwrap()), [0, 2]);
}

async fn a_letter_that_another_reads_is_not_counted_as_gone(fx: Fixture) {
    bury(&fx, 3).await;
    let other = fx.second_bus().await;
    let mut cursor = other.transport().admin().unwrap().dead_letters("jobs").await.unwrap();
    assert_eq!(cursor.next().await.unwrap().len(), 3);
    std::assert_matches!(fx.counts("jobs").await.dead, None | Some(3));
    cursor.close().await.unwrap();
    assert_eq!(fx.counts("jobs").await.dead, Some(3));
}

async fn a_letter_past_the_limits_blocks_no_replay(fx: Fixture) {
    bury(&fx, 3).await;
    let dead = fx.bus.clone().max_body_bytes(1).admin().dead("jobs");
    assert_eq!(dead.replay_edited(|_| {}).await.unwrap(), 3);
}
