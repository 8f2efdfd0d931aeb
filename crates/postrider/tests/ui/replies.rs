use postrider::prelude::*;

#[derive(Message)]
#[message(reply = Quote)]
struct Ask;

#[derive(Message)]
struct Quote;

#[handler]
async fn forgets(_: Ask) {}

#[handler]
async fn mistakes(ask: Ask) -> Ask {
    ask
}

fn call(bus: Bus) {
    let _ = bus.request(&Quote);
}

fn main() {}
