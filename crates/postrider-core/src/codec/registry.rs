use std::borrow::Cow;
use std::sync::Arc;

use super::{Codec, Encoding};
use crate::envelope::JSON;
use crate::{Error, ErrorKind, Properties, limits};

/// The codecs and encodings that a bus knows: those that are built in, and the user's own.
#[doc(hidden)]
#[derive(Clone)]
pub struct Codecs {
    codecs: Vec<(String, Arc<dyn Codec>)>,
    encodings: Vec<(String, Arc<dyn Encoding>)>,
    /// The largest body, before any encoding and after each is undone.
    pub max_body_bytes: usize,
}

/// What one message's properties ask for.
#[derive(Default)]
pub(crate) struct Format {
    /// `None` is JSON.
    pub codec: Option<Arc<dyn Codec>>,
    /// In the order in which they are applied.
    encodings: Vec<(String, Arc<dyn Encoding>)>,
}

impl Codecs {
    /// Those that are built in.
    pub const fn new() -> Self {
        Self { codecs: Vec::new(), encodings: Vec::new(), max_body_bytes: limits::BODY_BYTES }
    }

    /// Adds a codec, in place of any other for this content type.
    #[cfg(feature = "codecs")]
    pub fn add_codec(&mut self, content_type: &str, codec: impl Codec) {
        self.codecs.insert(0, (content_type.trim().to_ascii_lowercase(), Arc::new(codec)));
    }

    /// Adds an encoding, in place of any other with this name.
    pub fn add_encoding(&mut self, name: &str, encoding: impl Encoding) {
        self.encodings.insert(0, (name.trim().to_ascii_lowercase(), Arc::new(encoding)));
    }

    pub(crate) fn format(&self, properties: &Properties) -> Result<Format, String> {
        let content_type = properties.content_type.as_deref().unwrap_or(JSON);
        let encodings = properties.content_encoding.as_deref().unwrap_or_default();
        if content_type == JSON && matches!(encodings, "" | "utf-8") && self.codecs.is_empty() {
            return Ok(Format::default());
        }
        let (content_type, encodings) =
            (content_type.to_ascii_lowercase(), encodings.to_ascii_lowercase());
        let mut parts = content_type.split(';').map(str::trim);
        let mut format =
            Format { codec: self.codec(parts.next().unwrap_or_default())?, encodings: Vec::new() };
        let mut names: Vec<_> = encodings.split(',').map(str::trim).collect();
        // Some clients name the character set in both places.
        let charset = parts.find_map(|part| part.strip_prefix("charset="));
        let charset =
            charset.map(|name| name.trim_matches('"')).filter(|name| !names.contains(name));
        names.splice(..0, charset);
        for name in
            names.into_iter().filter(|name| !["", "utf-8", "utf8", "identity"].contains(name))
        {
            format.encodings.push((name.into(), self.encoding(name)?));
        }
        Ok(format)
    }

    fn codec(&self, media: &str) -> Result<Option<Arc<dyn Codec>>, String> {
        if let Some((_, codec)) = self.codecs.iter().find(|(name, _)| name == media) {
            return Ok(Some(codec.clone()));
        }
        let is_msgpack = ["/msgpack", "/x-msgpack", "/vnd.msgpack", "+msgpack"]
            .iter()
            .any(|end| media.ends_with(end));
        match media {
            // Many clients label any string `text/plain`, JSON included.
            "" | JSON | "text/json" | "text/plain" => Ok(None),
            _ if media.ends_with("+json") => Ok(None),
            #[cfg(feature = "msgpack")]
            _ if is_msgpack => Ok(Some(Arc::new(super::msgpack::MessagePack))),
            _ => {
                let advice = if is_msgpack {
                    "turn on the feature `msgpack`"
                } else {
                    "turn on the feature `codecs`, and give the bus one with `codec`"
                };
                Err(format!("there is no codec for the content type {media:?}; {advice}"))
            }
        }
    }

    fn encoding(&self, name: &str) -> Result<Arc<dyn Encoding>, String> {
        if let Some((_, encoding)) = self.encodings.iter().find(|(known, _)| known == name) {
            return Ok(encoding.clone());
        }
        #[cfg(feature = "charsets")]
        if let Some(charset) = super::charset::Charset::named(name) {
            return Ok(Arc::new(charset));
        }
        let advice = match name {
            #[cfg(feature = "gzip")]
            "gzip" | "x-gzip" => return Ok(Arc::new(super::gzip::Gzip)),
            #[cfg(not(feature = "gzip"))]
            "gzip" | "x-gzip" => "turn on the feature `gzip`",
            _ if cfg!(feature = "charsets") => "give it to the bus with `encoding`",
            _ => {
                "give it to the bus with `encoding`, or for a character set turn on the feature `charsets`"
            }
        };
        Err(format!("the content encoding {name:?} is unknown; {advice}"))
    }
}

impl Default for Codecs {
    fn default() -> Self {
        Self::new()
    }
}

impl Format {
    pub fn apply(&self, mut bytes: Vec<u8>, limit: usize) -> crate::Result<Vec<u8>> {
        for (name, encoding) in &self.encodings {
            // No worker would unpack it.
            if bytes.len() > limit {
                return Err(Error::new(
                    ErrorKind::TooLarge,
                    format!(
                        "the body is too large: {} before {name}, and the limit is {limit} bytes",
                        bytes.len()
                    ),
                ));
            }
            bytes = encoding.encode(&bytes).map_err(|error| {
                Error::new(ErrorKind::Encode, format!("cannot encode the body as {name}: {error}"))
            })?;
        }
        Ok(bytes)
    }

    pub fn undo<'a>(&self, bytes: &'a [u8], limit: usize) -> Result<Cow<'a, [u8]>, String> {
        let mut bytes = Cow::Borrowed(bytes);
        for (name, encoding) in self.encodings.iter().rev() {
            bytes =
                encoding.decode(&bytes, limit).map_err(|error| format!("{name}: {error}"))?.into();
            if bytes.len() > limit {
                return Err(format!(
                    "with {name} undone, it is larger than the limit of {limit} bytes"
                ));
            }
        }
        Ok(bytes)
    }
}
