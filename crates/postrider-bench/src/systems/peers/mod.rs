//! Other Rust libraries, each at its best documented settings that still ack every message.

mod apalis;
mod bullmq;
mod graphile;
mod ruststream;
mod shove;

use std::collections::HashMap;

use anyhow::Result;

use super::Contender;
use crate::servers::Place;

pub const CONTENDERS: &[&[Contender]] = &[
    ruststream::CONTENDERS,
    shove::CONTENDERS,
    apalis::CONTENDERS,
    graphile::CONTENDERS,
    bullmq::CONTENDERS,
];

/// The entries of a Redis stream that were delivered but not acked.
fn pending_in_stream(place: &Place) -> Result<u64> {
    let mut redis = redis::Client::open(&*place.url)?.get_connection()?;
    let groups: Vec<HashMap<String, redis::Value>> =
        redis::cmd("XINFO").arg("GROUPS").arg(&place.name).query(&mut redis)?;
    let pending = groups.into_iter().filter_map(|mut group| group.remove("pending"));
    Ok(pending.map(redis::from_redis_value::<u64>).sum::<Result<_, _>>()?)
}
