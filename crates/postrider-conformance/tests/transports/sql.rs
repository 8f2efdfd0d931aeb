//! What the three databases share: clauses, the outbox and the inbox, tables and pools.

use std::task::Poll;
use std::time::Duration;

use postrider::sql::Transaction;
use postrider::{Bus, Delivery, ErrorKind, Filter, Message, Retry};
use postrider_conformance::{Fixture, Job, Probe, Suite, Target, eventually, job, jobs, recorder};
use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, Pool};

const ORDERS: u32 = 10_000;

#[derive(Message, Debug, PartialEq)]
#[message(queue = "jobs")]
struct Tagged {
    #[column]
    tag: String,
}

#[derive(Message, Debug, PartialEq)]
#[message(queue = "jobs")]
struct Columns {
    #[column]
    text: String,
    #[column]
    count: i64,
    #[column]
    share: f64,
    #[column]
    flag: bool,
    #[column]
    absent: Option<i64>,
    #[column]
    at: std::time::SystemTime,
}

#[derive(Message, Debug)]
#[message(exchange = "orders", subject = "placed")]
struct Placed {
    id: u32,
}

pub fn server_url(url: &str) -> &str {
    url.split('?').next().unwrap()
}

/// The fixture's database, with tables of its own.
pub fn with_own_tables(fx: &Fixture) -> String {
    format!("{}&table_prefix={}_", fx.url, fx.namespace)
}

/// The names of the tables that a bus on this URL has.
pub fn tables(url: &str) -> Vec<String> {
    let migrations = postrider::sql::migrations(url, 0).unwrap().replace("IF NOT EXISTS ", "");
    let creations = migrations.split("CREATE TABLE ").skip(1);
    creations.filter_map(|rest| rest.split([' ', '(']).next()).map(String::from).collect()
}

async fn clauses(fx: Fixture) {
    let (consumer, seen) = recorder::<Tagged>();
    let worker = |filter| fx.bus.worker("test").consumer(consumer.clone().filter(filter));
    for (filter, cause) in [
        (Filter::sql("no_such_column = 1"), "no_such_column"),
        (Filter::sql("tag = :tag"), "`:tag` is not bound"),
        (Filter::sql("tag = ':tag'").bind("tag", "a"), "no parameter `:tag`"),
    ] {
        let error = worker(filter).start().await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let hostile = "' OR 1 = 1 --";
    fx.bus
        .publish_all(&["other", hostile, "?:{now}"].map(|tag| Tagged { tag: tag.into() }))
        .await
        .unwrap();
    let filter = Filter::sql("(tag = :tag OR tag = '?:{now}') AND 3 = :three -- a note")
        .bind("tag", hostile)
        .bind("three", 3);
    worker(filter).run_until(seen.take(2)).await.unwrap();
    assert_eq!(fx.counts("jobs").await.ready, 1);
}

#[derive(Message, Debug)]
#[message(queue = "jobs", unique)]
struct Rebuild;

async fn blank_database(fx: Fixture) {
    let start = |_| {
        let url = with_own_tables(&fx);
        async move {
            let bus = postrider::connect(url).await?;
            bus.publish(&Tagged { tag: "a".into() }).await.map(|_| bus)
        }
    };
    let buses = (0..8).map(start).collect::<tokio::task::JoinSet<_>>().join_all().await;
    for bus in buses.into_iter().map(Result::unwrap) {
        assert_eq!(bus.admin().counts("jobs").await.unwrap().ready, 8);
        bus.close().await;
    }
    assert_eq!(fx.counts("jobs").await.ready, 0);
}

/// The cases that hold a sqlx pool, whose type differs with the database.
macro_rules! with_pool {
    ($module:ident: $database:ty, $connections:literal) => {
        pub mod $module {
            use super::*;

            pub fn add_cases(suite: Suite, target: &Target) -> Suite {
                suite
                    .case(target, "a_clause_binds_its_values_and_a_bad_one_fails_the_start", clauses)
                    .case(target, "many_buses_start_on_blank_tables_with_a_prefix", blank_database)
                    .case(target, "printed_migrations_work_and_a_newer_schema_is_refused", printed)
                    .case(target, "a_publish_commits_or_rolls_back_with_its_transaction", transactions)
                    .case(target, "a_mix_up_of_buses_or_databases_is_explained", mix_ups)
                    .case(target, "a_relay_forwards_the_outbox_with_its_ids_and_routes", relay)
                    .case(target, "an_inbox_admits_a_message_once_and_is_pruned", inbox)
                    .case(target, "a_handlers_transaction_commits_once_and_only_on_success", once)
                    .case(target, "a_unique_message_is_skipped_in_a_transaction_and_by_a_relay", unique)
                    .case(target, "replies_are_deleted_when_read_or_when_their_caller_is_gone", replies)
                    .case(target, "a_cancelled_publish_leaves_the_users_connection_sound", cancelled_publishes)
                    .case(target, "a_damaged_row_or_a_newer_envelope_is_poison_and_is_kept", damaged_rows)
                    .case(target, "a_transaction_stores_each_kind_of_value_as_a_publish_does", values)
                    .case(target, "dropped_tables_are_made_again", dropped_tables)
                    .heavy_case(target, "each_effect_happens_once_though_the_process_is_killed", killed)
            }

            pub async fn pool(url: &str) -> Pool<$database> {
                let options = PoolOptions::new().max_connections($connections);
                options.connect(server_url(url)).await.unwrap()
            }

            pub async fn run(pool: &Pool<$database>, sql: &str) {
                sqlx::raw_sql(AssertSqlSafe(sql)).execute(pool).await.unwrap();
            }

            pub async fn number(pool: &Pool<$database>, sql: &str) -> i64 {
                let row = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_one(pool).await.unwrap();
                sqlx::Row::try_get_unchecked(&row, 0).unwrap()
            }

            /// Whether the delivery is new to an inbox, which then has it.
            pub async fn admit(fx: &Fixture, delivery: &Delivery) -> bool {
                let mut transaction = pool(&fx.url).await.begin().await.unwrap();
                let is_new = fx.bus.inbox("shop").admit(delivery, &mut transaction).await.unwrap();
                transaction.commit().await.map(|()| is_new).unwrap()
            }

            async fn printed(fx: Fixture) {
                let (url, pool) = (with_own_tables(&fx), pool(&fx.url).await);
                run(&pool, &postrider::sql::migrations(&url, 0).unwrap()).await;
                assert_eq!(postrider::sql::migrations(&url, 1).unwrap(), "");
                postrider::connect(&url).await.unwrap().publish(&job(1)).await.unwrap();
                assert_eq!(number(&pool, &format!("SELECT count(*) FROM {}_messages WHERE _state = 2", fx.namespace)).await, 1);
                run(&pool, &format!("INSERT INTO {}_schema VALUES (99)", fx.namespace)).await;
                assert!(postrider::connect(&url).await.unwrap_err().to_string().contains("version 99"));
            }

            async fn values(fx: Fixture) {
                let (fx, pool) = (fx.on(&with_own_tables(&fx)).await, pool(&fx.url).await);
                let sent = Columns { text: "'?\\é".into(), count: i64::MIN, share: 0.1 + 0.2, flag: true, absent: None, at: std::time::UNIX_EPOCH + Duration::from_micros(1) };
                let (has, (consumer, seen)) = (Columns::columns(), recorder::<Columns>());
                let all = has.text.eq(&*sent.text).and(has.count.eq(sent.count)).and(has.share.eq(sent.share)).and(has.flag.eq(true)).and(has.at.eq(sent.at));
                let _worker = fx.start(consumer.filter(all)).await;
                // The second is the largest that there is, and follows one that nearly fills a statement.
                let large = [(4 << 20) - 62_000, postrider::limits::BODY_BYTES].map(|size| postrider::RawMessage::bytes(vec![0xff; size]));
                let mut transaction = pool.begin().await.unwrap();
                fx.bus.publish(&sent).to_queue("jobs").in_transaction(&mut transaction).await.unwrap();
                fx.bus.publish_all(&large).to_queue("large").header("h", "v".repeat(60_000)).in_transaction(&mut transaction).await.unwrap();
                transaction.commit().await.unwrap();
                assert_eq!((seen.next().await, fx.counts("large").await.ready), (sent, 2));
            }

            async fn damaged_rows(fx: Fixture) {
                let (url, pool, (consumer, seen)) = (with_own_tables(&fx), pool(&fx.url).await, recorder::<Job>());
                let fx = fx.on(&url).await;
                for (id, bytes) in [(1, "01ff"), (2, "02000000")] {
                    fx.bus.publish(&job(0)).priority(id).await.unwrap();
                    let bytes = if url.starts_with("postgres") { format!("'\\x{bytes}'") } else { format!("x'{bytes}'") };
                    run(&pool, &format!("UPDATE {}_messages SET _envelope = {bytes} WHERE _rank = {}", fx.namespace, 9 - id)).await;
                    fx.publish(job(id.into())).await;
                }
                let worker = fx.start(consumer).await;
                assert_eq!(seen.sorted(2).await, jobs(1..3));
                let letters = fx.dead_letters("jobs", 2).await;
                for (bytes, cause) in [(&[1, 0xff][..], "cut short"), (&[2, 0, 0, 0], "version 2")] {
                    let failure = letters.iter().find(|letter| letter.body == bytes).unwrap().failure().unwrap();
                    assert!(failure.reason == postrider::DeadReason::Undecodable && failure.error.contains(cause), "{failure:?}");
                }
                fx.finish(worker, "jobs", 2).await;
            }

            async fn dropped_tables(fx: Fixture) {
                let (url, pool, (consumer, seen)) = (with_own_tables(&fx), pool(&fx.url).await, recorder::<Job>());
                let fx = fx.on(&url).await;
                let _worker = fx.start(consumer.bind("work", "#")).await;
                let tables = tables(&url);
                // At once, as when the database is replaced. PostgreSQL may pick this as a deadlock's victim.
                let dropping = match url.starts_with("sqlite") {
                    true => format!("BEGIN IMMEDIATE; DROP TABLE {}; COMMIT", tables.join("; DROP TABLE ")),
                    false => format!("DROP TABLE {}", tables.join(", ")),
                };
                eventually("the drop", async || sqlx::raw_sql(AssertSqlSafe(&*dropping)).execute(&pool).await.is_ok()).await;
                eventually("the binding", async || fx.bus.publish(&job(1)).to_exchange("work").await.is_ok()).await;
                assert_eq!(seen.next().await, job(1));
            }

            async fn transactions(fx: Fixture) {
                let (bus, pool) = (postrider::connect(with_own_tables(&fx)).await.unwrap(), pool(&fx.url).await);
                let ready = async || bus.admin().counts("jobs").await.unwrap().ready;
                // The first round also adds the column, and must not remember that if it rolls back.
                for commits in [false, true] {
                    let mut transaction = pool.begin().await.unwrap();
                    bus.publish(&Tagged { tag: "a".into() }).in_transaction(&mut transaction).await.unwrap();
                    bus.publish_all(&jobs(0..2)).in_transaction(&mut transaction).await.unwrap();
                    let unrouted = bus.publish(&Placed { id: 1 }).in_transaction(&mut transaction).await;
                    assert_eq!(unrouted.unwrap_err().kind(), ErrorKind::Unroutable);
                    if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
                    assert_eq!(ready().await, if commits { 3 } else { 0 });
                }
                let mut transaction = pool.begin().await.unwrap();
                bus.publish(&job(9)).in_transaction(&mut transaction).await.unwrap();
                assert_eq!(ready().await, 3);
                let elsewhere = postrider::connect("memory://").await.unwrap().publish(&job(1));
                assert_eq!(elsewhere.in_transaction(&mut transaction).await.unwrap_err().kind(), ErrorKind::Unsupported);
                assert!(bus.publish(&job(1)).in_transaction(&mut Box::new(0)).await.unwrap_err().to_string().contains("sqlx"));
            }

            async fn relay(fx: Fixture) {
                let (target, (probe, seen)) = (postrider::connect("memory://").await.unwrap(), Probe::pair());
                let record = move |_: Placed, delivery: Delivery| async move { probe.record(delivery) };
                let _worker = target.worker("test").handler(record).start().await.unwrap();
                let (outbox, pool) = (fx.bus.outbox(), pool(&fx.url).await);
                let mut transaction = pool.begin().await.unwrap();
                let publish = outbox.publish(&Placed { id: 1 }).header("tenant", 7);
                let receipt = publish.in_transaction(&mut transaction).await.unwrap();
                outbox.publish(&Placed { id: 2 }).subject("unbound").allow_unrouted().in_transaction(&mut transaction).await.unwrap();
                transaction.commit().await.unwrap();

                let findings = fx.bus.admin().diagnose().await.unwrap();
                assert!(findings.iter().any(|finding| finding.advice.starts_with("no relay")), "{findings:?}");
                let relay = fx.bus.relay(&target).start().await.unwrap();
                let delivery = seen.next().await;
                assert_eq!((delivery.message_id(), delivery.subject()), (receipt.message_id(), "placed"));
                assert_eq!((delivery.headers().len(), delivery.attempt()), (1, 1));
                eventually("both acks", async || relay.stats().acked == 2).await;
                fx.finish(relay, "postrider-outbox", 0).await;

                // One that is sent to the outbox again still goes to its own queue.
                let mut letter = delivery.envelope().clone();
                letter.route = postrider::Route { destination: postrider::Destination::Queue("later".into()), subject: "".into() };
                fx.bus.republish("postrider-outbox", &letter).await.unwrap();
                let arrived = eventually("the relay", async || target.admin().counts("later").await.unwrap().ready == 1);
                fx.bus.relay(&target).run_until(arrived).await.unwrap();
            }

            async fn mix_ups(fx: Fixture) {
                let (pool, memory) = (pool(&fx.url).await, postrider::connect("memory://").await.unwrap());
                let worker = || fx.bus.worker("test").handler(|_: Job, _: Transaction<$database>| async {}).state(pool.clone());
                for (worker, cause) in [(worker(), "`.state(database.inbox("), (worker().state(memory.inbox("a")), "cannot join")] {
                    assert!(worker.start().await.unwrap_err().to_string().contains(cause));
                }
                let elsewhere = fx.on(&with_own_tables(&fx)).await.bus;
                run(&pool, &format!("DROP TABLE {}_messages", fx.namespace)).await;
                for (publish, cause) in [(fx.bus.publish(&Placed { id: 1 }), "`outbox()`"), (elsewhere.publish(&job(1)), "the bus's own database")] {
                    let error = publish.in_transaction(&mut pool.begin().await.unwrap()).await.unwrap_err();
                    assert!(error.to_string().contains(cause), "{error}");
                }
            }

            async fn inbox(fx: Fixture) {
                let (url, pool, delivery) = (with_own_tables(&fx), pool(&fx.url).await, Delivery::for_test());
                let bus = postrider::connect(&url).await.unwrap();
                let admit = async |inbox: postrider::Inbox, delivery: &Delivery, commits: bool| {
                    let mut transaction = pool.begin().await.unwrap();
                    let is_new = inbox.admit(delivery, &mut transaction).await.unwrap();
                    if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
                    is_new
                };
                assert!(bus.inbox("bill").admit(&delivery, &mut pool.acquire().await.unwrap()).await.is_err());
                assert!(admit(bus.inbox("bill"), &delivery, false).await);
                assert!(admit(bus.inbox("bill"), &delivery, true).await);
                assert!(!admit(bus.inbox("bill"), &delivery, true).await);
                assert!(admit(bus.inbox("mail").keep_for(Duration::ZERO), &delivery, true).await);

                // A bus prunes when it is first used, and then every minute.
                let fresh = postrider::connect(&url).await.unwrap();
                assert!(!admit(fresh.inbox("bill"), &delivery, true).await);
                let count = format!("SELECT count(*) FROM {}_inbox", fx.namespace);
                eventually("the pruning", async || number(&pool, &count).await == 1).await;
            }

            async fn once(fx: Fixture) {
                let (pool, name, (probe, runs)) = (pool(&fx.url).await, fx.namespace.clone(), Probe::pair());
                run(&pool, &format!("CREATE TABLE {name}_booked (id INTEGER)")).await;
                let (database, table) = (fx.bus.clone(), format!("{name}_booked"));
                let book = move |Placed { id }, mut transaction: Transaction<$database>, delivery: Delivery| async move {
                    probe.record(delivery.attempt());
                    sqlx::raw_sql(AssertSqlSafe(format!("INSERT INTO {table} VALUES ({id})"))).execute(&mut *transaction).await?;
                    database.publish(&job(id)).in_transaction(&mut transaction).await?;
                    match delivery.attempt() {
                        1 => Err("it broke")?,
                        2 => std::future::pending().await,
                        // As after a deadlock whose error the handler has ignored.
                        3 => drop(sqlx::raw_sql("ROLLBACK").execute(&mut *transaction).await),
                        _ => {}
                    }
                    Ok::<_, postrider::BoxError>(())
                };
                let broker = postrider::connect("memory://").await.unwrap();
                let consumer = postrider::Consumer::new().concurrency(1).timeout(Duration::from_secs(2)).retry(Retry::fixed(Duration::ZERO));
                let worker = || broker.worker("test").consumer(consumer.clone().handle("book", book.clone())).state(pool.clone());
                assert!(worker().start().await.unwrap_err().to_string().contains("Inbox"));
                let worker = worker().state(fx.bus.inbox("shop")).start().await.unwrap();
                for acked in [1, 2] {
                    broker.publish(&Placed { id: 1 }).message_id("the same").await.unwrap();
                    eventually("the ack", async || worker.stats().acked == acked).await;
                }
                assert_eq!(runs.rest(), [1, 2, 3, 4]);
                assert_eq!((number(&pool, &format!("SELECT count(*) FROM {name}_booked")).await, fx.counts("jobs").await.ready), (1, 1));
            }

            async fn unique(fx: Fixture) {
                let (pool, target) = (pool(&fx.url).await, postrider::connect("memory://").await.unwrap());
                for (commits, is_duplicate) in [(false, false), (true, false), (true, true)] {
                    let mut transaction = pool.begin().await.unwrap();
                    let receipt = fx.bus.publish(&Rebuild).in_transaction(&mut transaction).await.unwrap();
                    assert_eq!(receipt.is_duplicate(), is_duplicate);
                    fx.bus.outbox().publish(&Rebuild).in_transaction(&mut transaction).await.unwrap();
                    if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
                }
                let relay = fx.bus.relay(&target).start().await.unwrap();
                eventually("both acks", async || relay.stats().acked == 2).await;
                assert_eq!((fx.counts("jobs").await.ready, target.admin().counts("jobs").await.unwrap().ready), (1, 1));
            }

            async fn replies(fx: Fixture) {
                let (bus, pool) = (postrider::connect(with_own_tables(&fx)).await.unwrap(), pool(&fx.url).await);
                let count = format!("SELECT count(*) FROM {}_replies", fx.namespace);
                crate::server::replies_vanish(&bus, async |_| number(&pool, &count).await > 0).await;
            }

            /// For the databases on which others can write while a transaction is open.
            #[allow(dead_code, reason = "SQLite has one writer")]
            pub async fn open_transactions(fx: Fixture, delay: Duration) {
                // In tables of its own, the locked key is next to the rows that have none.
                let fx = fx.on(&with_own_tables(&fx)).await;
                let (pool, (consumer, seen)) = (pool(&fx.url).await, recorder::<Job>());
                fx.bus.publish(&Rebuild).delay(delay).await.unwrap();
                let mut transaction = pool.begin().await.unwrap();
                assert!(fx.bus.publish(&Rebuild).in_transaction(&mut transaction).await.unwrap().is_duplicate());
                fx.bus.publish(&Rebuild).to_queue("other").in_transaction(&mut transaction).await.unwrap();
                let mut rival = fx.bus.publish(&Rebuild).to_queue("other");
                assert!(futures_util::FutureExt::now_or_never(&mut rival).is_none());

                // The locked message at the queue's head, and the publish that waits, hold up no other.
                let worker = fx.start(consumer.concurrency(1)).await;
                fx.publish(job(1)).await;
                assert_eq!((seen.next().await, worker.stats().deferred), (job(1), 0));
                transaction.commit().await.unwrap();
                assert!(rival.await.unwrap().is_duplicate());
            }

            /// Calls that wait for a lock on the messages have all of the bus's other connections.
            #[allow(dead_code, reason = "SQLite has one writer")]
            pub async fn crowded_renewals(fx: Fixture, lock: &str) {
                let (url, pool) = (with_own_tables(&fx), pool(&fx.url).await);
                let fx = fx.on(&url).await;
                let worker = fx.bus.worker("test").consumer(recorder::<Job>().0).lease(Duration::from_secs(1));
                let _worker = worker.start().await.unwrap();
                let mut locker = pool.acquire().await.unwrap();
                locker.close_on_drop();
                let lock = lock.replace('@', &format!("{}_messages", fx.namespace));
                sqlx::raw_sql(AssertSqlSafe(lock)).execute(&mut *locker).await.unwrap();
                let count = |bus: Bus| async move { loop { let _ = bus.admin().counts("jobs").await; } };
                let _crowd = tokio::task::JoinSet::<()>::from_iter((0..200).map(|_| count(fx.bus.clone())));
                let (expiry, mut seen) = (format!("SELECT max(expires_at) FROM {}_leases", fx.namespace), std::collections::BTreeSet::new());
                eventually("thirty renewals", async || {
                    seen.insert(number(&pool, &expiry).await);
                    seen.len() > 30
                })
                .await;
            }

            /// Nobody can renew for longer than a lease, and then one worker gets through long before the other.
            #[allow(dead_code, reason = "on SQLite it takes a process that is stopped in a write")]
            pub async fn stalled_leases(fx: Fixture, lock: &str) {
                const LEASE: Duration = Duration::from_secs(2);
                let (url, pool) = (with_own_tables(&fx), pool(&fx.url).await);
                let fx = fx.on(&url).await;
                let ((proxy, distant), (probe, started)) = (crate::network::through_proxy(&fx).await, Probe::pair());
                let stall = move |job: Job| async move {
                    probe.record(job.id);
                    std::future::pending::<()>().await;
                };
                let _late = distant.bus.worker("test").handler(stall).lease(LEASE).start().await.unwrap();
                fx.publish(job(1)).await;
                started.next().await;
                let (consumer, seen) = recorder::<Job>();
                let _first = fx.bus.worker("test").consumer(consumer.concurrency(1)).lease(LEASE).start().await.unwrap();
                let mut locker = pool.acquire().await.unwrap();
                let lock = lock.replace('@', &format!("{}_leases", fx.namespace));
                sqlx::raw_sql(AssertSqlSafe(lock)).execute(&mut *locker).await.unwrap();
                proxy.set(postrider_ledger::Line::Frozen);
                tokio::time::sleep(LEASE * 2).await;
                let unlocked_at = std::time::Instant::now();
                locker.close().await.unwrap();
                fx.publish(job(2)).await;
                // The late one has three seconds.
                assert!(seen.next().await == job(2) || unlocked_at.elapsed() > Duration::from_secs(3));
            }

            /// `refusal` is a trigger on the table `@` that fails as a full disk does.
            #[allow(dead_code, reason = "SQLite's triggers cannot choose their error")]
            pub async fn full_database(fx: Fixture, refusal: &str) {
                let (url, pool) = (with_own_tables(&fx), pool(&fx.url).await);
                let fx = fx.on(&url).await;
                fx.bus.publish_all(&jobs(0..500)).await.unwrap();
                run(&pool, &refusal.replace('@', &format!("{}_messages", fx.namespace))).await;
                let error = fx.bus.publish(&job(500)).timeout(Duration::from_secs(2)).await.unwrap_err();
                assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("is full"), "{error}");
                // There is no room for a retry or a dead letter, so those stay as they are.
                let judge = |job: Job| async move {
                    match job.id {
                        10 => postrider::Outcome::Requeue,
                        20 => postrider::Outcome::reject("no"),
                        _ => postrider::Outcome::Ack,
                    }
                };
                let worker = fx.start(postrider::Consumer::new().handle("judge", judge)).await;
                eventually("the acks", async || worker.stats().acked == 498).await;
                assert_eq!(fx.counts("jobs").await.running, Some(2));
            }

            /// On a pool of one connection, which the handler has while it publishes.
            #[allow(dead_code, reason = "SQLite takes no pool")]
            pub async fn exhausted_pool(fx: Fixture, on: impl AsyncFn(Pool<$database>, String) -> Bus) {
                let pool: Pool<$database> = PoolOptions::new().max_connections(1).connect(server_url(&fx.url)).await.unwrap();
                let bus = on(pool.clone(), format!("namespace={}", fx.namespace)).await;
                let forward = |job: Job, _held: Transaction<$database>, delivery: Delivery| async move {
                    delivery.publish(&job).to_queue("next").await.map(drop)
                };
                let worker = bus.worker("test").handler(forward).state(pool).state(bus.inbox("test")).start().await.unwrap();
                bus.publish_all(&jobs(0..5)).await.unwrap();
                eventually("the acks", async || worker.stats().acked == 5).await;
                assert_eq!(worker.stats().retried, 0);
            }

            pub async fn cancelled_publishes(fx: Fixture) {
                let pool: Pool<$database> = PoolOptions::new().max_connections(1).connect(server_url(&fx.url)).await.unwrap();
                fx.bus.worker("test").consumer(recorder::<Job>().0.bind("work", "#")).declare().await.unwrap();
                let inbox = fx.bus.inbox("test");
                for polls in 0..60_i64 {
                    let mut transaction = pool.begin().await.unwrap();
                    // Each size is a statement that the connection has not seen.
                    let mut publish = Box::pin(async {
                        fx.bus.publish_all(&jobs(0..polls as u32 + 1)).in_transaction(&mut transaction).await?;
                        fx.bus.publish(&Rebuild).to_exchange("work").in_transaction(&mut transaction).await?;
                        inbox.admit(&Delivery::for_test(), &mut transaction).await
                    });
                    let mut left = polls % 15;
                    std::future::poll_fn(|context| {
                        left -= 1;
                        if publish.as_mut().poll(context).is_ready() || left < 0 { Poll::Ready(()) } else { Poll::Pending }
                    })
                    .await;
                    drop(publish);
                    drop(transaction);
                    let answer = number(&pool, &format!("SELECT count(*) + {polls}")).await;
                    assert_eq!(answer, polls + 1);
                }
                assert_eq!(fx.counts("jobs").await.ready, 0);
            }

            /// Places orders through the outbox, relays them, and books each through the inbox.
            pub async fn shop(url: String, name: String) {
                let (bus, pool) = (postrider::connect(&url).await.unwrap(), pool(&url).await);
                let broker = match std::env::var("POSTRIDER_TEST_REDIS_URL") {
                    Ok(redis) => postrider::connect(format!("{}?namespace={name}", server_url(&redis))).await.unwrap(),
                    Err(_) => bus.clone(),
                };
                let (database, table) = (bus.clone(), format!("{name}_booked"));
                let book = move |Placed { id }, mut transaction: Transaction<$database>| async move {
                    sqlx::raw_sql(AssertSqlSafe(format!("INSERT INTO {table} VALUES ({id})"))).execute(&mut *transaction).await?;
                    database.publish(&job(id)).in_transaction(&mut transaction).await?;
                    Ok::<_, postrider::BoxError>(())
                };
                let lease = Duration::from_secs(3);
                let consumer = postrider::Consumer::new().retry(Retry::fixed(Duration::from_millis(50))).handle("book", book);
                let _booking = broker.worker("book").consumer(consumer).state(pool.clone()).state(bus.inbox("shop")).lease(lease).start().await.unwrap();
                let _relay = bus.relay(&broker).lease(lease).start().await.unwrap();
                let placed = number(&pool, &format!("SELECT count(*) FROM {name}_placed")).await as u32;
                for first in (placed..ORDERS).step_by(10) {
                    let orders: Vec<_> = (first..first + 10).map(|id| Placed { id }).collect();
                    let rows: Vec<_> = orders.iter().map(|order| format!("({})", order.id)).collect();
                    let mut transaction = pool.begin().await.unwrap();
                    let placing = AssertSqlSafe(format!("INSERT INTO {name}_placed VALUES {}", rows.join(",")));
                    sqlx::raw_sql(placing).execute(&mut *transaction).await.unwrap();
                    bus.outbox().publish_all(&orders).in_transaction(&mut transaction).await.unwrap();
                    transaction.commit().await.unwrap();
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                std::future::pending().await
            }

            async fn killed(fx: Fixture) {
                let (pool, name) = (pool(&fx.url).await, &fx.namespace);
                run(&pool, &format!("CREATE TABLE {name}_placed (id INTEGER PRIMARY KEY); CREATE TABLE {name}_booked (id INTEGER)")).await;
                let booked = async |what| number(&pool, &format!("SELECT count({what}) FROM {name}_booked")).await;
                let mut random = fastrand::Rng::with_seed(11);
                let mut kills: Vec<_> = (0..8).map(|_| random.i64(1..ORDERS.into())).chain([ORDERS.into()]).collect();
                kills.sort_unstable();
                for at in kills {
                    let shop = crate::errand::Errand::start(&[], "shop", &fx.url);
                    eventually("more bookings", async || booked("DISTINCT id").await >= at).await;
                    shop.kill().await;
                }
                assert_eq!((booked("*").await, fx.counts("jobs").await.ready), (ORDERS.into(), ORDERS.into()));
            }
        }
    };
}

with_pool!(sqlite: sqlx::Sqlite, 1);
with_pool!(postgres: sqlx::Postgres, 8);
with_pool!(mysql: sqlx::MySql, 8);

pub async fn shop(url: &str) {
    let (url, name) = (url.to_owned(), url.rsplit('=').next().unwrap().to_owned());
    match url.split(':').next().unwrap() {
        "sqlite" => sqlite::shop(url, name).await,
        "mysql" | "mariadb" => mysql::shop(url, name).await,
        _ => postgres::shop(url, name).await,
    }
}

pub async fn round_trip(bus: Bus) {
    let (consumer, seen) = recorder::<Job>();
    let worker = bus.worker("test").consumer(consumer).start().await.unwrap();
    bus.publish(&job(1)).await.unwrap();
    assert_eq!(seen.next().await, job(1));
    worker.shutdown().await.unwrap();
    bus.close().await;
}
