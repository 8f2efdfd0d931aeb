use postrider::prelude::*;

#[derive(Message)]
struct Order {
    #[header("tags")]
    tags: Vec<String>,
}

fn main() {}
