//! Moves a message's body into and out of its envelope.

use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use super::finite::Finite;
use crate::codec::{self, Codecs};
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

/// Encodes the body. The properties must be in place, since they pick the codec.
pub fn write_body(
    envelope: &mut Envelope,
    codecs: &Codecs,
    message: &impl SerializeBody,
) -> Result<()> {
    let refuse = |cause| Error::new(ErrorKind::Encode, format!("cannot encode the body: {cause}"));
    let format = codecs.format(&envelope.properties).map_err(refuse)?;
    let bytes = match &format.codec {
        Some(codec) => codec.encode(&Body(message)).map_err(|error| refuse(error.to_string()))?,
        None => {
            let mut json = Vec::with_capacity(256);
            let written =
                message.serialize_body(Finite(&mut serde_json::Serializer::new(&mut json)));
            written.map_err(|error| refuse(locate_unwritable(&Body(message), &error)))?;
            json
        }
    };
    envelope.body = format.apply(bytes, codecs.max_body_bytes)?.into();
    envelope.properties.content_type.get_or_insert(Text::from_static(JSON));
    Ok(())
}

/// Decodes the body.
pub fn read_body<T: DeserializeOwned>(
    envelope: &Envelope,
    codecs: &Codecs,
) -> Result<T, DecodeError> {
    let refuse = |cause| DecodeError::new(format!("cannot decode the body: {cause}"));
    let format = codecs.format(&envelope.properties).map_err(refuse)?;
    let bytes = format.undo(&envelope.body, codecs.max_body_bytes).map_err(refuse)?;
    let mut read = None;
    let mut located = |from: &mut dyn erased_serde::Deserializer| {
        read = Some(serde_path_to_error::deserialize(from)?);
        Ok::<_, BoxError>(())
    };
    if let Some(codec) = &format.codec {
        codec
            .decode(&bytes, codec::Body(&mut located))
            .map_err(|error| refuse(error.to_string()))?;
        return read.ok_or_else(|| refuse("the codec has read nothing".into()));
    }
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let json = str::from_utf8(json).map_err(|error| refuse(format!("it is not UTF-8: {error}")))?;
    serde_json::from_str(json)
        .map_err(|error| refuse(locate_unreadable(json, codec::Body(&mut located), &error)))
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

// Tracking the path is slow, so for JSON it is done only to explain a failure.

fn locate_unwritable(body: &dyn codec::Serialize, error: &serde_json::Error) -> String {
    let mut discard = serde_json::Serializer::new(std::io::sink());
    let located = serde_path_to_error::serialize(body, Finite(&mut discard)).err();
    located.map_or_else(|| error.to_string(), |error| error.to_string())
}

fn locate_unreadable(json: &str, body: codec::Body, error: &serde_json::Error) -> String {
    let located = body.read(&mut serde_json::Deserializer::from_str(json)).err();
    located.map_or_else(|| error.to_string(), |error| error.to_string())
}
