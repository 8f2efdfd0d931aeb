use postrider::prelude::*;

#[derive(Message)]
struct Report {
    #[column]
    day: u32,
    customer: String,
}

#[derive(Message)]
struct Misnamed {
    #[column("Day of week")]
    day: u32,
}

fn main() {
    let _ = Report::columns().day.eq(3);
    let _ = Report::columns().customer.eq("acme");
    let _ = Report::columns().day.eq("Monday");
}
