use encoding_rs::{UTF_16BE, UTF_16LE};

use super::Encoding;
use crate::BoxError;

/// A text encoding, by one of the labels that browsers know.
pub struct Charset(&'static encoding_rs::Encoding);

impl Charset {
    pub fn named(label: &str) -> Option<Self> {
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).map(Self)
    }
}

impl Encoding for Charset {
    fn encode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        let text = str::from_utf8(bytes)?;
        // The crate reads UTF-16, but does not write it.
        if self.0 == UTF_16LE || self.0 == UTF_16BE {
            let unit = if self.0 == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            return Ok(text.encode_utf16().flat_map(unit).collect());
        }
        // What it lacks is replaced, and some characters are swapped for others that look alike.
        let (encoded, ..) = self.0.encode(text);
        if self.0.decode_without_bom_handling(&encoded).0 != text {
            return Err("the body has a character that this character set lacks".into());
        }
        Ok(encoded.into())
    }

    fn decode(&self, bytes: &[u8], _: usize) -> Result<Vec<u8>, BoxError> {
        match self.0.decode(bytes) {
            (text, _, false) => Ok(text.into_owned().into()),
            (_, _, true) => Err("the body has bytes that are no text in this character set".into()),
        }
    }
}
