use postrider::prelude::*;

#[derive(Message)]
enum Command {
    Pay,
}

#[derive(Message)]
#[serde(try_from = "u8")]
struct Even {
    number: u8,
}

#[derive(HeaderValue)]
enum Plan {
    Paid(u8),
}

fn main() {}
