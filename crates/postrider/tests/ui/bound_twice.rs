use postrider::prelude::*;

#[derive(Message)]
struct Order {
    #[header("tenant")]
    tenant: String,
    #[header("tenant")]
    owner: String,
    #[property(Priority)]
    priority: u8,
    #[property(Priority)]
    urgency: u8,
    #[header("id")]
    #[property(MessageId)]
    id: String,
}

fn main() {}
