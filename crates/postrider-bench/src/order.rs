//! The message that every system carries.

use postrider::Message;
use serde::{Deserialize, Serialize};

/// The queue of [`Order`], and of the types that wrap it.
pub const QUEUE: &str = "bench";

/// About 230 bytes of JSON.
#[derive(Clone, Message, Serialize, Deserialize)]
#[message(queue = "bench")]
pub struct Order {
    pub id: u64,
    customer: String,
    region: String,
    items: Vec<String>,
    cents: u64,
    note: String,
}

impl Order {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            customer: format!("customer-{:08}", id % 9973),
            region: "eu-west".into(),
            items: vec!["sku-000123".into(), "sku-004567".into(), "sku-089012".into()],
            cents: 1999 + id % 5000,
            note: "Leave it at the side door, ring twice, and mind the step on the way in, please."
                .into(),
        }
    }

    pub fn with_note(self, note: String) -> Self {
        Self { note, ..self }
    }
}
