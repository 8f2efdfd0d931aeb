//! A bare loop on lists and Lua, with no routing, retries or lease renewal. A claim of 256 moves
//! messages to a list of their own and overlaps their decoding, and deleting that list acks them.

use std::time::Instant;

use postrider::BoxError;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, Script, cmd};

use crate::headline::{BATCH, BATCHED, CONCURRENT, LONE, TASKS, rate};
use crate::order::Order;
use crate::report::Run;

const CLAIM: &str = "local taken = redis.call('LPOP', KEYS[1], 256) or {}
    if #taken > 0 then redis.call('RPUSH', KEYS[2], unpack(taken)) end
    return taken";

pub async fn run(url: &str) -> Result<Run, BoxError> {
    let info =
        url.into_connection_info()?.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let mut redis =
        Client::open(info)?.get_multiplexed_async_connection_with_config(&config).await?;
    let list = format!("{{probe-{}}}", postrider::Uuid::now_v7());
    Ok(vec![
        ("lone", publish(&mut redis, &list, LONE, 1).await?),
        ("concurrent", publish(&mut redis, &list, CONCURRENT, TASKS).await?),
        ("batch", publish(&mut redis, &list, BATCHED, BATCH).await?),
        ("drain", drain(redis, list, LONE + CONCURRENT + BATCHED).await?),
    ])
}

async fn publish(
    redis: &mut MultiplexedConnection,
    list: &str,
    messages: usize,
    at_once: usize,
) -> Result<f64, BoxError> {
    let started = Instant::now();
    for first in (0..messages).step_by(at_once) {
        let bodies = (first..first + at_once).map(|id| serde_json::to_vec(&Order::new(id)));
        cmd("RPUSH")
            .arg(list)
            .arg(bodies.collect::<Result<Vec<_>, _>>()?)
            .exec_async(redis)
            .await?;
    }
    Ok(rate(messages, started))
}

async fn drain(
    mut redis: MultiplexedConnection,
    list: String,
    messages: usize,
) -> Result<f64, BoxError> {
    let started = Instant::now();
    let (claimed, mut claims) = tokio::sync::mpsc::channel(4);
    let (mut fetching, script) = (redis.clone(), Script::new(CLAIM));
    let fetcher = tokio::spawn(async move {
        for number in 0.. {
            let held = format!("{list}:{number}");
            let bodies: Vec<Vec<u8>> =
                script.key(&list).key(&held).invoke_async(&mut fetching).await?;
            if bodies.is_empty() || claimed.send((held, bodies)).await.is_err() {
                break;
            }
        }
        redis::RedisResult::Ok(())
    });
    let (mut handled, mut done) = (0, Vec::new());
    while claims.recv_many(&mut done, 4).await > 0 {
        let mut ack = cmd("DEL");
        for (held, bodies) in done.drain(..) {
            for body in bodies {
                std::hint::black_box(serde_json::from_slice::<Order>(&body)?);
                handled += 1;
            }
            ack.arg(held);
        }
        ack.exec_async(&mut redis).await?;
    }
    fetcher.await??;
    if handled == messages {
        Ok(rate(messages, started))
    } else {
        Err("the probe lost messages".into())
    }
}
