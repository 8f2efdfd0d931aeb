use postrider::prelude::*;

#[derive(Message)]
#[message(exchange = "orders.{", subject = "order.{regoin}")]
struct Order {
    region: String,
}

fn main() {}
