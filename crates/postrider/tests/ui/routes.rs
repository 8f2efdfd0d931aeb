use postrider::prelude::*;

#[derive(Message)]
#[message(queue = "amq.orders")]
struct Reserved;

#[derive(Message)]
#[message(queue = "orders", exchange = "orders")]
struct Both;

#[derive(Message)]
#[message(subject = "order.placed")]
struct NoExchange;

#[derive(Message)]
#[message(exchange = "orders", subject = "order.*")]
struct Wildcard;

#[derive(Message)]
#[message(alias = "Before")]
struct Renamed;

fn main() {}
