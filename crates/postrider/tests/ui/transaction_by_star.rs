async fn place(bus: postrider::Bus, connection: &mut u8) {
    let _ = bus.publish(&postrider::RawMessage::text("")).in_transaction(connection).await;
}

fn main() {
    let _ = place;
}
