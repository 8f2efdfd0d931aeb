use postrider::prelude::*;

#[derive(Message)]
#[message(exchnage = "orders", colour = "red")]
struct Order {
    #[property(Priorty)]
    priority: u8,
    #[header("tenant", txet)]
    tenant: String,
}

// The mistakes above cause no further error here.
#[handler(subject = "order.*")]
async fn fine(_: Order) {}

#[handler(concurency = 4)]
async fn misspelt(_: Order) {}

fn main() {}
