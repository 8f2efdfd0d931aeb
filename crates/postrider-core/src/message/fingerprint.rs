//! What equal unique messages have in common. It is stored, so `docs/formats.md` fixes it.

use std::cell::RefCell;
use std::io::{self, Write};

use serde_json::ser::Formatter;

use super::body::SerializeBody;
use super::finite::Finite;
use crate::{Envelope, Error, ErrorKind, Result};

/// A hash of a unique message's name, body and bound headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fingerprint(pub [u8; 16]);

/// A fingerprint that has the body, and lacks what a publish may still change.
#[derive(Clone)]
pub struct Fingerprinter {
    /// What is to be hashed.
    parts: Vec<u8>,
    headers: &'static [&'static str],
}

impl Fingerprint {
    /// What stands for this fingerprint in one queue, and in no other.
    #[must_use]
    pub fn in_queue(self, queue: &str) -> Self {
        Self::of(&[&self.0, queue.as_bytes()].concat())
    }

    fn of(bytes: &[u8]) -> Self {
        let hash = blake3::hash(bytes);
        Self(std::array::from_fn(|index| hash.as_bytes()[index]))
    }
}

impl Fingerprinter {
    /// Takes in the body. `headers` are the names of those that count, in the order of their bytes.
    pub fn new(message: &impl SerializeBody, headers: &'static [&'static str]) -> Result<Self> {
        let json = RefCell::new(Vec::with_capacity(512));
        let canonical =
            Canonical { json: &json, objects: Vec::new(), entries: Vec::with_capacity(16) };
        let mut serializer = serde_json::Serializer::with_formatter(Shared(&json), canonical);
        message.serialize_hashed(Finite(&mut serializer)).map_err(|error| {
            Error::new(
                ErrorKind::Encode,
                format!("cannot hash the body of a unique message: {error}"),
            )
        })?;
        Ok(Self { parts: json.into_inner(), headers })
    }

    /// Adds the name and the headers. One that is absent adds nothing.
    pub fn finish(mut self, envelope: &Envelope) -> Fingerprint {
        self.add(envelope.name.as_deref().unwrap_or_default().as_bytes());
        for name in self.headers {
            if let Some(value) = envelope.headers.text(name) {
                self.add(name.as_bytes());
                self.add(value.as_bytes());
            }
        }
        Fingerprint::of(&self.parts)
    }

    fn add(&mut self, part: &[u8]) {
        self.parts.push(0);
        self.parts.extend((part.len() as u32).to_be_bytes());
        self.parts.extend(part);
    }
}

/// JSON in which an object's entries are sorted and each is followed by a comma, and a float is its
/// bits, since libraries change how they print one.
struct Canonical<'a> {
    json: &'a RefCell<Vec<u8>>,
    /// For each open object, the index of its first entry.
    objects: Vec<usize>,
    entries: Vec<std::ops::Range<usize>>,
}

impl Formatter for Canonical<'_> {
    fn write_f32<W: Write + ?Sized>(&mut self, out: &mut W, value: f32) -> io::Result<()> {
        self.write_f64(out, value.into())
    }

    fn write_f64<W: Write + ?Sized>(&mut self, out: &mut W, value: f64) -> io::Result<()> {
        write!(out, "f{:016x}", value.to_bits())
    }

    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.objects.push(self.entries.len());
        out.write_all(b"{")
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, _: &mut W, _: bool) -> io::Result<()> {
        let start = self.json.borrow().len();
        self.entries.push(start..start);
        Ok(())
    }

    fn end_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b",")?;
        if let Some(entry) = self.entries.last_mut() {
            entry.end = self.json.borrow().len();
        }
        Ok(())
    }

    fn end_object<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        let (mut json, first) = (self.json.borrow_mut(), self.objects.pop().unwrap_or(0));
        let (entries, end) = (&mut self.entries[first..], json.len());
        let start = entries.first().map_or(end, |entry| entry.start);
        entries.sort_unstable_by_key(|entry| &json[entry.clone()]);
        self.entries.drain(first..).for_each(|entry| json.extend_from_within(entry));
        json.drain(start..end);
        json.push(b'}');
        Ok(())
    }
}

/// The formatter sorts what the serializer has written.
struct Shared<'a>(&'a RefCell<Vec<u8>>);

impl Write for Shared<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes).map(drop)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
