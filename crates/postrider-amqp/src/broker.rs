use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::link::{Link, Role};
use crate::settings::Settings;

/// The connections to one broker.
///
/// An alarm blocks a connection that publishes, acks included, so each role has its own.
pub struct Broker {
    pub settings: Arc<Settings>,
    pub control: Arc<Link>,
    pub publisher: Arc<Link>,
    /// How many messages belong in each queue that is being looked at, and so seems to have fewer.
    pub looked_at: Mutex<HashMap<String, u64>>,
    /// By heartbeat, which is what a lease is here.
    consumers: Mutex<HashMap<u16, Arc<Link>>>,
}

impl Broker {
    pub fn new(settings: Settings) -> Self {
        let settings = Arc::new(settings);
        let link = |role| Link::new(settings.clone(), role, settings.heartbeat);
        let (control, publisher) = (link(Role::Control), link(Role::Publisher));
        Self {
            settings,
            control,
            publisher,
            looked_at: Mutex::default(),
            consumers: Mutex::default(),
        }
    }

    pub fn consumer(&self, lease: Duration) -> Arc<Link> {
        // The broker gives up on a silent connection after up to three heartbeat timeouts.
        let heartbeat = u16::try_from(lease.as_secs() / 3).unwrap_or(u16::MAX).max(1);
        let new = || Link::new(self.settings.clone(), Role::Consumer, heartbeat);
        self.consumers.lock().entry(heartbeat).or_insert_with(new).clone()
    }

    pub fn qualify(&self, name: &str) -> String {
        self.settings.namespace.qualify(name)
    }

    pub async fn close(&self) {
        let consumers: Vec<_> = self.consumers.lock().values().cloned().collect();
        for link in consumers.iter().chain([&self.publisher, &self.control]) {
            link.close().await;
        }
    }
}
