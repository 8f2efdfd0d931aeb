//! How bodies become bytes. A message's `ContentType` picks a [`Codec`], and its `ContentEncoding`
//! any number of [`Encoding`]s.

#[cfg(feature = "charsets")]
mod charset;
#[cfg(feature = "gzip")]
mod gzip;
#[cfg(feature = "msgpack")]
mod msgpack;
mod registry;

pub use erased_serde::Serialize;
use serde_path_to_error::Track;

pub use self::registry::Codecs;
use crate::BoxError;

/// A serde format for bodies.
pub trait Codec: Send + Sync + 'static {
    /// The bytes for a body, which is a `serde::Serialize`.
    fn encode(&self, body: &dyn Serialize) -> Result<Vec<u8>, BoxError>;

    /// Hands a deserializer over `bytes` to [`Body::read`].
    fn decode(&self, bytes: &[u8], body: Body<'_>) -> Result<(), BoxError>;
}

/// A change of an encoded body's bytes, such as compression.
pub trait Encoding: Send + Sync + 'static {
    /// Applies it.
    fn encode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError>;

    /// Undoes it. A result longer than `limit` is refused, so there is no need to go on past that.
    fn decode(&self, bytes: &[u8], limit: usize) -> Result<Vec<u8>, BoxError>;
}

type Read<'a> = dyn FnMut(&mut dyn erased_serde::Deserializer) -> erased_serde::Result<()> + 'a;

/// The body that a [`Codec`] is to fill.
pub struct Body<'a>(pub(crate) &'a mut Read<'a>);

impl Body<'_> {
    /// Fills the body from a deserializer.
    pub fn read<'de>(self, from: impl serde::Deserializer<'de>) -> Result<(), BoxError> {
        let mut track = Track::new();
        let tracked = serde_path_to_error::Deserializer::new(from, &mut track);
        let read = (self.0)(&mut <dyn erased_serde::Deserializer>::erase(tracked));
        Ok(read.map_err(|error| serde_path_to_error::Error::new(track.path(), error))?)
    }
}
