//! The bytes of a body that are hashed for its fingerprint: its JSON values, with sorted objects.

use std::ops::Range;

use serde::ser::{self, Serialize, Serializer};
use serde_json::Error;
use smallvec::SmallVec;

/// Ends a string. It is no part of UTF-8, so nothing needs an escape.
const END_OF_TEXT: u8 = 0xff;

type Written = Result<(), Error>;

pub struct Canonical {
    pub bytes: Vec<u8>,
    /// The entries of the objects that are open.
    entries: SmallVec<Range<usize>, 32>,
}

/// An open list or object.
pub struct Compound<'a> {
    out: &'a mut Canonical,
    first_entry: usize,
    closing: &'static [u8],
}

impl Canonical {
    pub fn new() -> Self {
        Self { bytes: Vec::with_capacity(1024), entries: SmallVec::new() }
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) -> Written {
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// A variant with content is an object with one entry.
    fn open(
        &mut self,
        variant: Option<&str>,
        opening: &[u8],
        closing: &'static [u8],
    ) -> Result<Compound<'_>, Error> {
        if let Some(variant) = variant {
            self.put(b"{")?;
            self.serialize_str(variant)?;
        }
        self.put(opening)?;
        Ok(Compound { first_entry: self.entries.len(), out: self, closing })
    }
}

impl Compound<'_> {
    fn key(&mut self, key: &(impl Serialize + ?Sized)) -> Written {
        self.out.entries.push(self.out.bytes.len()..0);
        key.serialize(&mut *self.out)
    }

    fn value(&mut self, value: &(impl Serialize + ?Sized)) -> Written {
        value.serialize(&mut *self.out)?;
        if let Some(entry) = self.out.entries.last_mut() {
            entry.end = self.out.bytes.len();
        }
        Ok(())
    }

    fn close(self) -> Written {
        let Canonical { bytes, entries } = self.out;
        if let [first, _, ..] = &entries[self.first_entry..] {
            let unsorted = first.start..bytes.len();
            let own = &mut entries[self.first_entry..];
            // Most keys differ in their first letter, which is quicker to compare.
            own.sort_unstable_by_key(|entry| {
                let entry = &bytes[entry.clone()];
                (entry.first_chunk().copied().map(u16::from_be_bytes), entry)
            });
            own.iter().for_each(|entry| bytes.extend_from_within(entry.clone()));
            bytes.drain(unsorted);
        }
        entries.truncate(self.first_entry);
        self.out.put(self.closing)
    }
}

macro_rules! widened {
    ($($method:ident: $type:ty => $wide:ident,)+) => {$(
        fn $method(self, value: $type) -> Written {
            self.$wide(value.into())
        }
    )+};
}

impl<'a> Serializer for &'a mut Canonical {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    widened! {
        serialize_i8: i8 => serialize_i128,
        serialize_i16: i16 => serialize_i128,
        serialize_i32: i32 => serialize_i128,
        serialize_i64: i64 => serialize_i128,
        serialize_u8: u8 => serialize_u128,
        serialize_u16: u16 => serialize_u128,
        serialize_u32: u32 => serialize_u128,
        serialize_u64: u64 => serialize_u128,
        serialize_f32: f32 => serialize_f64,
    }

    fn serialize_bool(self, yes: bool) -> Written {
        self.put(if yes { b"y" } else { b"n" })
    }

    fn serialize_i128(self, number: i128) -> Written {
        self.put(if number < 0 { b"-" } else { b"" })?;
        self.serialize_u128(number.unsigned_abs())
    }

    fn serialize_u128(self, number: u128) -> Written {
        let length = size_of::<u128>() - number.leading_zeros() as usize / 8;
        self.put(&[b'i', length as u8])?;
        self.put(&number.to_le_bytes()[..length])
    }

    fn serialize_f64(self, number: f64) -> Written {
        self.put(b"f")?;
        self.put(&number.to_le_bytes())
    }

    fn serialize_char(self, letter: char) -> Written {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Written {
        self.bytes.push(b's');
        self.bytes.extend_from_slice(text.as_bytes());
        self.bytes.push(END_OF_TEXT);
        Ok(())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Written {
        self.collect_seq(bytes)
    }

    fn serialize_none(self) -> Written {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Written {
        self.put(b"0")
    }

    fn serialize_unit_struct(self, _: &str) -> Written {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Written {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Written {
        self.collect_map([(variant, value)])
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a>, Error> {
        self.open(None, b"[", b"]")
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'a>, Error> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Compound<'a>, Error> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Compound<'a>, Error> {
        self.open(Some(variant), b"[", b"]}")
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'a>, Error> {
        self.open(None, b"{", b"}")
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Compound<'a>, Error> {
        self.serialize_map(None)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Compound<'a>, Error> {
        self.open(Some(variant), b"{", b"}}")
    }
}

macro_rules! compounds {
    ($($trait:ident { $(fn $method:ident($this:ident, $([$key:ident])? $value:ident) => $body:expr;)+ })+) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut $this, $($key: &'static str,)? $value: &T) -> Written {
                $body
            })+

            fn end(self) -> Written {
                self.close()
            }
        }
    )+};
}

compounds! {
    SerializeSeq { fn serialize_element(self, item) => item.serialize(&mut *self.out); }
    SerializeTuple { fn serialize_element(self, item) => item.serialize(&mut *self.out); }
    SerializeTupleStruct { fn serialize_field(self, item) => item.serialize(&mut *self.out); }
    SerializeTupleVariant { fn serialize_field(self, item) => item.serialize(&mut *self.out); }
    SerializeStruct { fn serialize_field(self, [key] value) => self.key(key).and_then(|()| self.value(value)); }
    SerializeStructVariant { fn serialize_field(self, [key] value) => self.key(key).and_then(|()| self.value(value)); }
    SerializeMap {
        fn serialize_key(self, key) => self.key(key);
        fn serialize_value(self, value) => self.value(value);
    }
}
