//! What equal unique messages have in common. It is stored, so `docs/formats.md` fixes it.

use smallvec::SmallVec;

use super::body::SerializeBody;
use super::canonical::Canonical;
use crate::{Envelope, Error, ErrorKind, Result};

/// A hash of a unique message's name, body and bound headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fingerprint(pub [u8; 16]);

/// A fingerprint that has the body, and lacks what a publish may still change.
#[derive(Clone)]
pub struct Fingerprinter {
    body: Fingerprint,
    headers: &'static [&'static str],
}

impl Fingerprint {
    /// What stands for this fingerprint in the queue that has that one, and in no other.
    #[must_use]
    pub fn masked(self, queue: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] ^ queue.0[index]))
    }

    /// The hash of these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        let hash = blake3::hash(bytes);
        Self(std::array::from_fn(|index| hash.as_bytes()[index]))
    }
}

impl Fingerprinter {
    /// Takes in the body. `headers` are the names of those that count, in the order of their bytes.
    pub fn new(message: &impl SerializeBody, headers: &'static [&'static str]) -> Result<Self> {
        let mut body = Canonical::new();
        message.serialize_hashed(&mut body).map_err(|error| {
            Error::new(
                ErrorKind::Encode,
                format!("cannot hash the body of a unique message: {error}"),
            )
        })?;
        Ok(Self { body: Fingerprint::of(&body.bytes), headers })
    }

    /// Adds the name and the headers. One that is absent adds nothing.
    pub fn finish(self, envelope: &Envelope) -> Fingerprint {
        let mut parts = SmallVec::<u8, 128>::from(&self.body.0[..]);
        let mut add = |part: &str| {
            parts.extend_from_slice_copy(&(part.len() as u32).to_be_bytes());
            parts.extend_from_slice_copy(part.as_bytes());
        };
        add(envelope.name.as_deref().unwrap_or_default());
        for name in self.headers {
            if let Some(value) = envelope.headers.text(name) {
                add(name);
                add(value);
            }
        }
        Fingerprint::of(&parts)
    }
}
