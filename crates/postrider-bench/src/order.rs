use postrider::Message;

/// About 230 bytes of JSON.
#[derive(Message, serde::Serialize, serde::Deserialize)]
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
    pub fn new(id: usize) -> Self {
        Self {
            id: id as u64,
            customer: format!("customer-{:08}", id % 9973),
            region: "eu-west".into(),
            items: vec!["sku-000123".into(), "sku-004567".into(), "sku-089012".into()],
            cents: 1999 + id as u64 % 5000,
            note: "Leave it at the side door, ring twice, and mind the step on the way in, please."
                .into(),
        }
    }
}
