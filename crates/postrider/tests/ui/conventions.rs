use postrider::prelude::*;

#[derive(Message)]
#[message(easynetq = "Shop.OrderPlaced")]
struct NoAssembly {}

#[derive(Message)]
#[message(easynetq = "Shop.Box<Item>, Shop")]
struct AsInSource {}

#[derive(Message)]
#[message(easynetq = "Shop.Order, Shop", name = "Order", queue_type = "qourum", rabbitex)]
struct Mixed {}

#[derive(Message)]
#[message(easynetq = "Shop.Quote, Shop", reply = Mixed, queue = "quotes")]
struct Routed {}

#[derive(Message)]
#[message(queue_prefix = "orders")]
struct Lone {}

#[derive(Message, serde::Serialize, serde::Deserialize)]
#[message(easynetq = "Shop.Order, Shop", serde)]
struct SnakeCase {
    order_id: u64,
}

#[derive(Message)]
#[message(easynetq = "Shop.Order, Shop")]
struct Flat {
    #[serde(flatten)]
    base: std::collections::HashMap<String, u64>,
}

fn main() {}
