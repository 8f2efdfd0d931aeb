//! Moves a message's body into and out of its envelope.

use serde::de::{self, DeserializeOwned};
use serde::{Serialize, Serializer};

use super::finite::Finite;
use super::path::located;
use crate::codec::{self, Codec, Codecs};
use crate::envelope::JSON;
use crate::{BoxError, DecodeError, Envelope, Error, ErrorKind, Result, Text};

/// The fields of a message that are its body. It is not `Serialize`, which users may derive too.
pub trait SerializeBody {
    /// Serialises the body.
    fn serialize_body<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;

    /// Serialises the fields that tell a unique message from others.
    fn serialize_hashed<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.serialize_body(serializer)
    }
}

struct Body<'a, M>(&'a M);

impl<M: SerializeBody> Serialize for Body<'_, M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize_body(serializer)
    }
}

// These two are compiled for each message type, so they hold only what depends on it. What other
// codecs need would double that, and is left out unless their feature is on.

/// Encodes the body. The properties must be in place, since they pick the codec.
pub fn write_body(
    envelope: &mut Envelope,
    codecs: &Codecs,
    message: &impl SerializeBody,
) -> Result<()> {
    write(envelope, codecs, &|codec, bytes| match codec {
        Some(codec) if cfg!(feature = "codecs") => {
            codec.encode(&Body(message)).map(|encoded| *bytes = encoded)
        }
        _ => Ok(message.serialize_body(Finite(&mut serde_json::Serializer::new(bytes)))?),
    })
}

/// Decodes the body.
pub fn read_body<T: DeserializeOwned>(
    envelope: &Envelope,
    codecs: &Codecs,
) -> Result<T, DecodeError> {
    let mut body = None;
    read(envelope, codecs, &mut |source| match source {
        Source::Json(json) => serde_json::from_str(json)
            .map(|read| body = Some(read))
            .map_err(|error| unreadable(json, &error)),
        Source::Any(from) if cfg!(feature = "codecs") => {
            T::deserialize(from).map(|read| body = Some(read))
        }
        Source::Any(_) => Ok(()),
    })?;
    body.ok_or_else(|| DecodeError::new("cannot decode the body: the codec has read nothing"))
}

/// Decodes the body of a message that has no field there, which other clients may leave empty.
pub fn read_empty_body<T: DeserializeOwned>(
    envelope: &Envelope,
    codecs: &Codecs,
) -> Result<T, DecodeError> {
    if matches!(envelope.body.trim_ascii(), b"" | b"null") {
        return read_body(&Envelope { body: "{}".into(), ..Envelope::default() }, &Codecs::new());
    }
    read_body(envelope, codecs)
}

enum Source<'a, 'de> {
    Json(&'a str),
    Any(&'a mut dyn erased_serde::Deserializer<'de>),
}

type Encode<'a> = dyn Fn(Option<&dyn Codec>, &mut Vec<u8>) -> Result<(), BoxError> + 'a;

fn write(envelope: &mut Envelope, codecs: &Codecs, encode: &Encode) -> Result<()> {
    let refuse = |cause| Error::new(ErrorKind::Encode, format!("cannot encode the body: {cause}"));
    let format = codecs.format(&envelope.properties).map_err(refuse)?;
    let mut bytes = Vec::with_capacity(256);
    encode(format.codec.as_deref(), &mut bytes).map_err(|error| refuse(located(&bytes, &error)))?;
    envelope.body = format.apply(bytes, codecs.max_body_bytes)?.into();
    envelope.properties.content_type.get_or_insert(Text::from_static(JSON));
    Ok(())
}

fn read(
    envelope: &Envelope,
    codecs: &Codecs,
    fill: &mut dyn FnMut(Source) -> erased_serde::Result<()>,
) -> Result<(), DecodeError> {
    let refuse = |cause| DecodeError::new(format!("cannot decode the body: {cause}"));
    let format = codecs.format(&envelope.properties).map_err(refuse)?;
    let bytes = format.undo(&envelope.body, codecs.max_body_bytes).map_err(refuse)?;
    if let Some(codec) = &format.codec {
        let decoded = codec.decode(&bytes, codec::Body(&mut |from| fill(Source::Any(from))));
        return decoded.map_err(|error| refuse(error.to_string()));
    }
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let json = str::from_utf8(json).map_err(|error| refuse(format!("it is not UTF-8: {error}")))?;
    fill(Source::Json(json)).map_err(|error| refuse(error.to_string()))
}

fn unreadable(json: &str, error: &serde_json::Error) -> erased_serde::Error {
    let lines = json.split_inclusive('\n').take(error.line().saturating_sub(1));
    let end = (lines.map(str::len).sum::<usize>() + error.column()).min(json.len());
    // The error is placed before a list or a map that is wrong, and after anything else.
    let read = &json.as_bytes()[..end];
    let word = read
        .iter()
        .rev()
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte))
        .count();
    let closing = usize::from(matches!(read.last(), Some(b'"' | b']' | b'}')));
    de::Error::custom(located(&read[..end - word - closing], error))
}
