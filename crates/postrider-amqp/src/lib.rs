//! Postrider's RabbitMQ transport. Programs use it through the `postrider` crate.
//!
//! It needs no plugin. `docs/rabbitmq.md` lists the exchanges, queues and headers that it creates.

mod admin;
mod broker;
mod delay;
mod error;
mod interop;
mod link;
mod message;
mod names;
mod publish;
mod received;
mod replies;
mod send;
mod settings;
mod subscription;
mod topology;
mod transport;
mod values;

use postrider_core::Result;
use postrider_core::transport::{Address, Transport};

pub use self::interop::{easynetq, rabbitex};

/// Connects to the broker that an `amqp://` or `amqps://` URL names.
pub async fn connect(address: Address) -> Result<impl Transport> {
    let broker = broker::Broker::new(settings::Settings::read(address)?);
    broker.control.live().await?;
    Ok(transport::AmqpTransport(broker.into()))
}
