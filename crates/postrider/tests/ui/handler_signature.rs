use postrider::prelude::*;

#[derive(Message)]
struct Order;

#[handler]
async fn wrong_result(_: Order) -> u8 {
    0
}

#[handler]
async fn wrong_argument(_: Order, _: String) {}

fn main() {}
