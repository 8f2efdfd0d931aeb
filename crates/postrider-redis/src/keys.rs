//! The names of keys, and the form of what is in them.

use std::ops::Range;

use bytes::Buf;
use postrider_core::transport::Namespace;
use postrider_core::{Bytes, Envelope, Fingerprint, Uuid};

/// The version of the layout. It is in each key's name, and the key `LAYOUT` has the newest in use.
pub const VERSION: u32 = 1;
pub const LAYOUT: &str = "postrider:layout";

/// Starts an entry that has been lost, and is followed by a byte for how often.
const LOST: &[u8] = b"\0lost";

/// Starts a delayed entry, and is followed by a digit for the rank and 16 bytes that make it unique.
const DUE: &[u8] = b"\0due";

/// Starts a unique message's entry, and is followed by its fingerprint.
const ONE: &[u8] = b"\0one";

/// The same for one that expires. What its key holds follows too: 15 digits for when, and 8 bytes
/// that tell it from an equal message.
const TTL: &[u8] = b"\0ttl";
const HOLDER_BYTES: usize = 15 + 8;
const LATEST: u64 = 999_999_999_999_999;

pub fn bindings(namespace: &Namespace) -> String {
    format!("postrider:{VERSION}:bindings:{}", namespace.qualify(""))
}

pub fn paused(namespace: &Namespace) -> String {
    format!("postrider:{VERSION}:paused:{}", namespace.qualify(""))
}

pub fn workers(namespace: &Namespace) -> String {
    format!("postrider:{VERSION}:workers:{}", namespace.qualify(""))
}

/// The keys of one queue. They share a hash tag, and so a slot of a cluster.
#[derive(Clone)]
pub struct QueueKeys {
    /// What all of them start with. It is also the channel on which workers are woken.
    pub prefix: String,
}

impl QueueKeys {
    pub fn new(namespace: &Namespace, queue: &str) -> Self {
        let tag = namespace.qualify(queue).replace('%', "%25").replace('}', "%7D");
        Self { prefix: format!("postrider:{VERSION}:{{{tag}}}") }
    }

    /// What the keys of a namespace's queues match. A namespace holds no wildcard.
    pub fn pattern(namespace: &Namespace) -> String {
        format!("postrider:{VERSION}:{{{}*", namespace.qualify(""))
    }

    /// The queue that such a key belongs to.
    pub fn queue_of(namespace: &Namespace, key: &[u8]) -> Option<String> {
        let (tag, part) = str::from_utf8(key).ok()?.split_once('{')?.1.split_once('}')?;
        let name = tag.replace("%7D", "}").replace("%25", "%");
        namespace.strip(&name).filter(|_| part != ":replies").map(String::from)
    }

    pub fn get(&self, part: &str) -> String {
        [&self.prefix, ":", part].concat()
    }

    pub fn ready(&self, rank: u8) -> String {
        format!("{}:ready:{rank}", self.prefix)
    }

    /// All of them, in the order that `queue.lua` expects.
    pub fn all(&self) -> Vec<String> {
        let others = ["suspects", "delayed", "dead", "leases", "claims", "held", "sizes", "unique"];
        (0..=Envelope::TOP_RANK)
            .map(|rank| self.ready(rank))
            .chain(others.map(|part| self.get(part)))
            .collect()
    }
}

/// Appends the entry for an envelope: for a list, or for the sorted set if it `is_delayed`. Returns
/// where in the buffer its holder is.
pub fn write_entry(
    envelope: &Envelope,
    is_delayed: bool,
    unique: Option<Fingerprint>,
    buffer: &mut Vec<u8>,
) -> Range<usize> {
    if is_delayed {
        buffer.extend_from_slice(DUE);
        buffer.push(b'0' + envelope.rank());
        // These ids rise, so messages that fall due together keep their order.
        buffer.extend_from_slice(Uuid::now_v7().as_bytes());
    }
    let mut holder = 0..0;
    match (unique, envelope.expires_at()) {
        (None, _) => {}
        (Some(Fingerprint(key)), None) => buffer.extend(ONE.iter().chain(&key)),
        (Some(Fingerprint(key)), Some(until)) => {
            buffer.extend(TTL.iter().chain(&key));
            holder = buffer.len()..buffer.len() + HOLDER_BYTES;
            buffer.extend(format!("{:015}", until.0.min(LATEST)).bytes());
            buffer.extend(fastrand::u64(..).to_be_bytes());
        }
    }
    envelope.write_to(buffer);
    holder
}

/// How often a list's entry was lost, and its envelope's bytes.
pub fn read_entry(entry: Vec<u8>) -> (u32, Bytes) {
    let key_end = ONE.len() + size_of::<Fingerprint>();
    let (lost, start) = match entry.strip_prefix(LOST) {
        Some(&[lost, ..]) => (lost.into(), LOST.len() + 1),
        _ if entry.starts_with(ONE) && entry.len() > key_end => (0, key_end),
        _ if entry.starts_with(TTL) && entry.len() > key_end + HOLDER_BYTES => {
            (0, key_end + HOLDER_BYTES)
        }
        _ => (0, 0),
    };
    let mut entry = Bytes::from(entry);
    entry.advance(start);
    (lost, entry)
}
