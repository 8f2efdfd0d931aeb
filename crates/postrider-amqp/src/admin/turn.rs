use std::time::Duration;

use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use postrider_core::{Error, Result};
use tokio::time::{Instant, sleep};

use crate::broker::Broker;
use crate::error::{ACCESS_REFUSED, NOT_FOUND, convert, reply_code};
use crate::names::{self, short};
use crate::values::{table, text};

/// Keeps others from looking at a queue, since each would miss what the other holds. It is the only
/// consumer of a queue that goes when it does.
pub struct Turn {
    _consumer: Option<lapin::Consumer>,
}

impl Turn {
    pub async fn take(broker: &Broker, queue: &str) -> Result<Self> {
        let (name, started) = (short(&names::turn(queue)), Instant::now());
        loop {
            let channel =
                broker.control.live().await?.connection.create_channel().await.map_err(convert)?;
            let options =
                QueueDeclareOptions { durable: true, auto_delete: true, ..Default::default() };
            let declared = channel
                .queue_declare(name.clone(), options, table([("x-queue-type", text("classic"))]))
                .await;
            let taken = match declared {
                // An account that may not configure takes its chance.
                Err(error) if reply_code(&error) == Some(ACCESS_REFUSED) => {
                    return Ok(Self { _consumer: None });
                }
                Err(error) => Some(Err(error)),
                Ok(found) if found.consumer_count() > 0 => None,
                Ok(_) => {
                    let options = BasicConsumeOptions { exclusive: true, ..Default::default() };
                    Some(
                        channel
                            .basic_consume(name.clone(), short("turn"), options, table([]))
                            .await,
                    )
                }
            };
            match taken {
                Some(Ok(consumer)) => return Ok(Self { _consumer: Some(consumer) }),
                Some(Err(error))
                    if !matches!(reply_code(&error), Some(ACCESS_REFUSED | NOT_FOUND)) =>
                {
                    return Err(convert(error));
                }
                _ if started.elapsed() > Duration::from_secs(10) => {
                    return Err(Error::unavailable(format!(
                        "someone else is going through {queue:?}, and RabbitMQ shows it to one at a time"
                    )));
                }
                _ => sleep(Duration::from_millis(25)).await,
            }
        }
    }
}
