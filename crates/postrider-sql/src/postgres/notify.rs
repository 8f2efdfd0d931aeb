//! Wakes other processes with NOTIFY, and polls behind it, since a pooler may not pass it on.
//!
//! NOTIFY holds a server-wide lock through its commit. So it is sent on its own after ours, and no
//! more often than every few milliseconds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use postrider_core::transport::background;
use sqlx::postgres::{PgListener, PgPoolOptions};
use sqlx::{Acquire, AssertSqlSafe, ConnectOptions, Connection, Executor, PgPool};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::pooled::{CONNECT_TIMEOUT, Held};
use crate::query::Tables;

const POLL_EVERY: Duration = Duration::from_millis(250);
const NOTIFY_GAP: Duration = Duration::from_millis(2);

/// The listener gives up its connection when nobody has asked for this long.
const UNWANTED_AFTER: Duration = Duration::from_secs(5);

pub struct Notifier {
    pool: PgPool,
    channel: String,
    heard: Notify,
    /// Whether a notification is owed, and whether a task is sending them.
    sending: Mutex<(bool, bool)>,
    is_listening: AtomicBool,
    asked_at: Mutex<Instant>,
}

impl Notifier {
    pub fn new(pool: PgPool, tables: &Tables) -> Arc<Self> {
        let (heard, sending, is_listening) = Default::default();
        let (channel, asked_at) = (format!("{}changed", tables.prefix), Mutex::new(Instant::now()));
        Arc::new(Self { pool, channel, heard, sending, is_listening, asked_at })
    }

    pub fn announce(self: &Arc<Self>) {
        self.heard.notify_one();
        let (_, was_sending) = std::mem::replace(&mut *self.sending.lock(), (true, true));
        if !was_sending && let Ok(background) = background() {
            background.spawn(self.clone().send());
        }
    }

    /// Must be called in the background.
    pub async fn changed(self: &Arc<Self>, limit: Duration) {
        *self.asked_at.lock() = Instant::now();
        if !self.is_listening.swap(true, Ordering::Relaxed) {
            tokio::spawn(self.clone().listen());
        }
        let _ = timeout(limit.min(POLL_EVERY), self.heard.notified()).await;
    }

    async fn send(self: Arc<Self>) {
        while self.take_owed() {
            // If it fails, polling makes up for it.
            let _ = timeout(CONNECT_TIMEOUT, self.notify()).await;
            sleep(NOTIFY_GAP).await;
        }
    }

    async fn notify(&self) -> sqlx::Result<()> {
        let mut held = Held::new(self.pool.acquire().await?);
        let sql = format!("SET LOCAL synchronous_commit = off; NOTIFY {}", self.channel);
        held.execute(sqlx::raw_sql(AssertSqlSafe(sql))).await?;
        held.is_open = false;
        Ok(())
    }

    fn take_owed(&self) -> bool {
        let mut sending = self.sending.lock();
        *sending = (false, sending.0);
        sending.1
    }

    async fn listen(self: Arc<Self>) {
        if !matches!(self.pool.close_event().do_until(self.hear()).await, Ok(Ok(()))) {
            sleep(Duration::from_secs(1)).await;
        }
        self.is_listening.store(false, Ordering::Relaxed);
    }

    async fn hear(&self) -> sqlx::Result<()> {
        // sqlx takes leave of a listener with no time limit, which must not cost the others a place.
        let options = self.pool.connect_options();
        let pool = PgPoolOptions::new().acquire_timeout(CONNECT_TIMEOUT).test_before_acquire(false);
        let pool = pool.connect_lazy_with((*options).clone());
        let mut listener = PgListener::connect_with(&pool).await?;
        let mut answer = timeout(CONNECT_TIMEOUT, listener.listen(&self.channel)).await;
        while let Ok(outcome) = answer {
            if outcome.is_err() || self.asked_at.lock().elapsed() >= UNWANTED_AFTER {
                return outcome;
            }
            answer = match timeout(UNWANTED_AFTER, listener.try_recv()).await {
                Ok(received) => Ok(received.map(|_| self.heard.notify_one())),
                Err(_) => timeout(CONNECT_TIMEOUT, listener.acquire().await?.ping()).await,
            };
        }
        // The connection is half open, and only putting another in its place gets it closed.
        if let Ok(fresh) = timeout(CONNECT_TIMEOUT, options.connect()).await {
            *listener.acquire().await? = fresh?;
        }
        Ok(())
    }
}
