use postrider::prelude::*;

#[derive(Message)]
struct Order {
    #[property(Priority)]
    priority: String,
}

fn main() {}
