use postrider::prelude::*;

#[derive(Message)]
struct NotUnique {
    #[message(ignore_hash)]
    note: String,
}

#[derive(Message)]
#[message(unique, reply = NotUnique)]
struct Skipped;

fn main() {}
