//! Publishes with confirms.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{MaybeDone, maybe_done};
use lapin::options::BasicPublishOptions;
use lapin::types::ShortString;
use lapin::{BasicProperties, Confirmation};
use postrider_core::{Error, ErrorKind, Result};

use crate::error::convert;
use crate::link::Live;
use crate::message::Message;
use crate::names::short;
use crate::topology::Need;

/// A larger body may be past the broker's limit, so it goes alone.
const LARGE_BODY: usize = 1 << 20;

/// A message and where it is published to.
pub struct Parcel {
    pub exchange: String,
    pub key: String,
    pub mandatory: bool,
    pub message: Message,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Stored,
    /// It matched no queue.
    Returned,
}

/// Publishes in order, and answers for each.
///
/// A publish that the broker refuses closes the channel, and leaves those around it in doubt. So
/// one that might be refused goes alone, and the rest go together.
pub async fn send(live: &Live, parcels: Vec<Parcel>) -> Vec<Result<Fate>> {
    let mut fates = Vec::with_capacity(parcels.len());
    let mut parcels = parcels.into_iter().peekable();
    while let Some(first) = parcels.next() {
        let welcome = Need::Welcome(first.exchange.clone());
        let goes_alone = is_risky(live, &first);
        let mut run = vec![first];
        if goes_alone {
            let _ =
                live.careful.try_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1));
        } else {
            run.extend(std::iter::from_fn(|| parcels.next_if(|parcel| !is_risky(live, parcel))));
        }
        let count = run.len();
        fates
            .extend(send_together(live, run).await.unwrap_or_else(|error| vec![Err(error); count]));
        if goes_alone && matches!(fates.last(), Some(Ok(_))) {
            live.known.lock().insert(welcome, Instant::now());
        }
    }
    fates
}

fn is_risky(live: &Live, parcel: &Parcel) -> bool {
    parcel.message.body.len() > LARGE_BODY
        || live.careful.load(Ordering::Relaxed) > 0
        || !live.known.lock().contains_key(&Need::Welcome(parcel.exchange.clone()))
}

/// An outer error means that nothing was sent.
async fn send_together(live: &Live, run: Vec<Parcel>) -> Result<Vec<Result<Fate>>> {
    if live.connection.status().blocked() {
        return Err(Error::unavailable(
            "RabbitMQ takes no messages, as it is short of memory or disk",
        ));
    }
    let channel = live.channel().await?;
    let (mut keys, mut writes) = (Vec::with_capacity(run.len()), Vec::with_capacity(run.len()));
    for Parcel { exchange, key, mandatory, message } in run {
        let (properties, body) = message.into_parts();
        let (exchange, key) = (short(&exchange), short(&key));
        keys.push(identity(&exchange, &key, &properties));
        let (channel, options) = (&channel, BasicPublishOptions { mandatory, immediate: false });
        writes.push(async move {
            channel.basic_publish(exchange, key, options, &body, properties).await
        });
    }
    let mut confirmations = Vec::with_capacity(keys.len());
    for written in in_order(writes).await {
        confirmations.push(async { written?.await }.await);
    }

    // lapin hands a return to whichever confirm comes next, so they are matched up again here.
    let returns = confirmations.iter().filter_map(|confirmation| match confirmation {
        Ok(Confirmation::Ack(Some(back)) | Confirmation::Nack(Some(back))) => {
            Some(identity(&back.exchange, &back.routing_key, &back.properties))
        }
        _ => None,
    });
    let returned: HashSet<_> = returns.collect();
    let count = keys.len();
    let fates = keys.into_iter().zip(confirmations).map(|(key, confirmation)| match confirmation {
        _ if returned.contains(&key) => Ok(Fate::Returned),
        Ok(Confirmation::Ack(_)) => Ok(Fate::Stored),
        Ok(_) => Err(nacked(live, &key.0, &key.1)),
        Err(error) => Err(broken(live, error, count)),
    });
    let fates = fates.collect();
    live.reuse(channel);
    Ok(fates)
}

/// Starts each future in turn, which is what puts lapin's frames in order, and then awaits them all.
pub async fn in_order<F: Future>(futures: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    let mut started: Vec<_> =
        futures.into_iter().map(|future| Box::pin(maybe_done(future))).collect();
    for future in &mut started {
        future.now_or_never();
    }
    // The last is written last, so waiting for it first spares a wake-up for each of the others.
    for future in started.iter_mut().rev() {
        future.await;
    }
    started.iter_mut().filter_map(|future| MaybeDone::take_output(future.as_mut())).collect()
}

fn identity(
    exchange: &ShortString,
    key: &ShortString,
    properties: &BasicProperties,
) -> (ShortString, ShortString, Option<ShortString>) {
    (exchange.clone(), key.clone(), properties.message_id().clone())
}

/// A queue that someone is just creating nacks as a full one does, but not for long.
fn nacked(live: &Live, exchange: &ShortString, key: &ShortString) -> Error {
    const STARTING: Duration = Duration::from_secs(2);
    let cause = "RabbitMQ refused the message: a queue is at its length limit, or has no leader";
    if !exchange.is_empty() {
        // The exchange's other queues may have taken it.
        return Error::new(ErrorKind::Refused, cause).with_unknown_outcome();
    }
    let mut nacking = live.nacking.lock();
    nacking.retain(|_, since| since.elapsed() < STARTING * 30);
    let since = nacking.entry(key.to_string()).or_insert_with(Instant::now);
    let kind = if since.elapsed() < STARTING { ErrorKind::Unavailable } else { ErrorKind::Refused };
    // A classic queue that crashes nacks what it has not confirmed, though that may be on disk.
    Error::new(kind, cause).with_unknown_outcome()
}

/// The channel or the connection has closed, with `count` messages in flight.
fn broken(live: &Live, error: lapin::Error, count: usize) -> Error {
    let was_refused = error.is_amqp_soft_error();
    let error = convert(error);
    if was_refused {
        live.known.lock().clear();
        if count == 1 {
            return error;
        }
        live.careful.store(count, Ordering::Relaxed);
    }
    Error::unavailable(error.to_string()).with_unknown_outcome()
}
