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

fn main() {}
