use std::any::TypeId;
use std::ops::{Deref, DerefMut};

use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use super::body::{SerializeBody, read_body, write_body};
use super::{DefaultRoute, Description, Message, naming};
use crate::codec::Codecs;
use crate::{DecodeError, Envelope, Result, Text};

/// Makes a message of any serde type, named after that type.
///
/// `Json<serde_json::Value>` is untyped: it travels with no name, and handles any message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

impl<T: Serialize + DeserializeOwned + Send + 'static> Message for Json<T> {
    const DESCRIPTION: Description =
        Description { route: DefaultRoute::Open, ..Description::DEFAULT };

    fn name() -> Text {
        naming::type_label::<T>().into()
    }

    fn is_untyped() -> bool {
        TypeId::of::<T>() == TypeId::of::<serde_json::Value>()
    }

    fn encode_with(&self, envelope: &mut Envelope, codecs: &Codecs) -> Result<()> {
        if Self::is_untyped() {
            envelope.name = None;
        }
        write_body(envelope, codecs, self)
    }

    fn decode_with(envelope: &Envelope, codecs: &Codecs) -> Result<Self, DecodeError> {
        read_body(envelope, codecs).map(Json)
    }
}

impl<T: Serialize> SerializeBody for Json<T> {
    fn serialize_body<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<T> Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Json<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
