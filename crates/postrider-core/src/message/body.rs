//! JSON bodies.

use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use super::finite::Finite;
use crate::envelope::JSON;
use crate::{DecodeError, Envelope, Error, ErrorKind, Properties, Result, Text};

/// The fields of a message that are its body. It is not `Serialize`, which users may derive too.
pub trait SerializeBody {
    /// Serialises the body.
    fn serialize_body<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;
}

struct Body<'a, M>(&'a M);

impl<M: SerializeBody> Serialize for Body<'_, M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize_body(Finite(serializer))
    }
}

/// Encodes the body. The properties must be in place, since they pick the codec.
pub fn write_body(envelope: &mut Envelope, message: &impl SerializeBody) -> Result<()> {
    let refuse = |cause| Error::new(ErrorKind::Encode, format!("cannot encode the body: {cause}"));
    check_codec(&envelope.properties).map_err(refuse)?;
    let mut json = Vec::with_capacity(256);
    if let Err(error) = serde_json::to_writer(&mut json, &Body(message)) {
        // Tracking the path is slow, so it is done only to explain a failure.
        let mut discard = serde_json::Serializer::new(std::io::sink());
        let located = serde_path_to_error::serialize(&Body(message), &mut discard).err();
        return Err(refuse(located.map_or_else(|| error.to_string(), |error| error.to_string())));
    }
    envelope.body = json.into();
    envelope.properties.content_type.get_or_insert(Text::from_static(JSON));
    Ok(())
}

/// Decodes the body.
pub fn read_body<T: DeserializeOwned>(envelope: &Envelope) -> Result<T, DecodeError> {
    let refuse = |cause| DecodeError::new(format!("cannot decode the body: {cause}"));
    check_codec(&envelope.properties).map_err(refuse)?;
    let json = envelope.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&envelope.body);
    let json = str::from_utf8(json).map_err(|error| refuse(format!("it is not UTF-8: {error}")))?;
    serde_json::from_str(json).map_err(|error| {
        let mut again = serde_json::Deserializer::from_str(json);
        let located = serde_path_to_error::deserialize::<_, T>(&mut again).err();
        refuse(located.map_or_else(|| error.to_string(), |error| error.to_string()))
    })
}

/// Decodes the body of a message that has no field there, which other clients may leave empty.
pub fn read_empty_body<T: DeserializeOwned>(envelope: &Envelope) -> Result<T, DecodeError> {
    if matches!(envelope.body.trim_ascii(), b"" | b"null") {
        return read_body(&Envelope { body: "{}".into(), ..Envelope::default() });
    }
    read_body(envelope)
}

fn check_codec(properties: &Properties) -> Result<(), String> {
    if let Some(content_type) = properties.content_type.as_deref().filter(|text| *text != JSON) {
        let media = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        // Many clients label any string `text/plain`, JSON included.
        if !matches!(&*media, "" | JSON | "text/json" | "text/plain") && !media.ends_with("+json") {
            return Err(format!("there is no codec for the content type {content_type:?}"));
        }
    }
    let encoding = properties.content_encoding.as_deref().unwrap_or_default();
    if !["", "utf-8", "utf8", "identity"].iter().any(|known| encoding.eq_ignore_ascii_case(known)) {
        return Err(format!("the content encoding {encoding:?} is unknown"));
    }
    Ok(())
}
