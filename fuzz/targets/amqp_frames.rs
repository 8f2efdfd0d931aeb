//! Any frame is passed on or refused, and one that was repaired needs no second repair.
#![no_main]

use bytes::BytesMut;
use tokio_util::codec::Decoder;

#[path = "../../crates/postrider-amqp/src/link/repair.rs"]
mod repair;

type Version = (u32, u32);

fn repaired(frame: &[u8]) -> Option<bytes::Bytes> {
    repair::Repairer { version: Default::default() }.decode(&mut BytesMut::from(frame)).ok()?
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    repaired(input);
    let Some((kind, payload)) = input.split_first() else { return };
    let size = (payload.len() as u32).to_be_bytes();
    let once =
        repaired(&[&[kind % 3, 0, 1], &size[..], payload, &[0xce]].concat()).expect("a frame");
    assert_eq!(repaired(&once), Some(once));
});
