use postrider::prelude::*;

#[derive(Message)]
#[message(exchange = "orders", subject = "order.placed.{region}")]
struct Order {
    region: String,
}

#[derive(Message)]
struct Direct;

#[handler(subject = "order.*")]
async fn too_short(_: Order) {}

#[handler(subject = "order.*", unchecked)]
async fn allowed(_: Order) {}

#[handler(subject = "#")]
async fn no_subject(_: Direct) {}

fn main() {}
