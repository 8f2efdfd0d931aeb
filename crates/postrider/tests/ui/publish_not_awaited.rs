use postrider::prelude::*;

#[derive(Message)]
struct Order;

#[deny(unused_must_use)]
pub fn forgetful(bus: &Bus) {
    bus.publish(&Order);
}

fn main() {}
