//! A filter that matches one message in a hundred, on an indexed column.

use postrider::{BoxError, Bus, Consumer, Message};

use crate::headline::{BATCH, drain_with};
use crate::order::Order;

#[derive(Message)]
#[message(queue = "bench")]
struct Sharded {
    #[serde(flatten)]
    order: Order,
    #[column(index)]
    shard: usize,
}

/// The rate at which the matching messages are drained.
pub async fn run(bus: &Bus, messages: usize) -> Result<f64, BoxError> {
    for first in (0..messages).step_by(BATCH * 4) {
        let ids = first..messages.min(first + BATCH * 4);
        let batch: Vec<_> =
            ids.map(|id| Sharded { order: Order::new(id), shard: id % 100 }).collect();
        bus.publish_all(&batch).await?;
    }
    let matching = messages.div_ceil(100);
    drain_with(
        bus,
        Consumer::new().filter(Sharded::columns().shard.eq(0)),
        matching,
        messages - matching,
    )
    .await
}
