//! A copy of the bindings, by which publishes are routed.

use std::sync::Arc;

use postrider_core::transport::{Binding, Router};
use postrider_core::{Error, Result};

use crate::keys;
use crate::scripts::BINDINGS;
use crate::transport::Shared;

#[derive(Default)]
pub struct Bindings {
    pub version: String,
    pub router: Router,
}

impl Bindings {
    /// No name or pattern holds a line break.
    pub fn field(Binding { exchange, pattern }: &Binding, queue: &str) -> String {
        [exchange, pattern, queue].join("\n")
    }

    pub fn read_field(field: &[u8]) -> Option<(String, Binding)> {
        let field = String::from_utf8_lossy(field);
        let [exchange, pattern, queue] = field.split('\n').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some((queue.into(), Binding { exchange: exchange.into(), pattern: pattern.into() }))
    }
}

pub async fn refresh(shared: &Shared, known: Arc<Bindings>) -> Result<Arc<Bindings>> {
    let key = keys::bindings(&shared.settings.namespace);
    let mut call = BINDINGS.call(&[&key]);
    let answer = shared.publisher.call(&key, call.arg(&known.version), Some(&BINDINGS)).await;
    // Whatever became of this call, no message was in it.
    let (version, fields): (String, Option<Vec<Vec<u8>>>) =
        answer.map_err(Error::with_known_outcome)?;
    let Some(fields) = fields else { return Ok(known) };
    let mut router = Router::default();
    for (queue, binding) in fields.iter().filter_map(|field| Bindings::read_field(field)) {
        router.bind(&binding.exchange, &binding.pattern, &queue);
    }
    let fresh = Arc::new(Bindings { version, router });
    *shared.bindings.lock() = fresh.clone();
    Ok(fresh)
}
