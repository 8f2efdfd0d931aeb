use postrider::prelude::*;

#[derive(Message)]
#[message(exchange = "orders")]
struct Order;

#[handler(queue = "", subject = "order.pla*", timeout = "30", concurrency = 0)]
async fn all_wrong(_: Order) {}

#[handler(subject = "order.{region}")]
fn not_async(_: &Order) {}

#[handler]
async fn state_first(_: State<u8>, _: Order) {}

fn main() {}
