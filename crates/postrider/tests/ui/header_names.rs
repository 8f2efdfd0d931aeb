use postrider::prelude::*;

#[derive(Message)]
struct Order {
    #[header("CC")]
    copy: String,
    #[header("postrider-history")]
    ours: String,
    #[header("hhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhh")]
    long: String,
}

fn main() {}
