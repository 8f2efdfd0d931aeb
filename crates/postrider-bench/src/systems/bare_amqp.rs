//! RabbitMQ through lapin alone.

use anyhow::Result;
use lapin::options::QueueDeclareOptions;
use lapin::{Connection, ConnectionProperties};

use crate::servers::Place;

pub async fn connect(place: &Place) -> Result<Connection> {
    Ok(Connection::connect(&place.url, ConnectionProperties::default()).await?)
}

/// Once its consumer has gone, this includes what was delivered but not acked.
pub async fn queue_length(place: &Place) -> Result<u64> {
    let connection = connect(place).await?;
    let channel = connection.create_channel().await?;
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    let queue =
        channel.queue_declare(place.name.as_str().into(), passive, Default::default()).await?;
    connection.close(200, "done".into()).await?;
    Ok(queue.message_count().into())
}
