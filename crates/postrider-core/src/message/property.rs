//! Moves struct fields into and out of broker properties, for generated code.

use std::time::Duration;

use uuid::Uuid;

use crate::header::time::{Instant, from_seconds};
use crate::{DecodeError, Envelope, Error, ErrorKind, Properties, Result, Text};

/// One of the nine properties.
pub trait Property {
    /// Its name in `#[property(..)]`.
    const NAME: &str;
    /// How an envelope holds it.
    type Stored;
    /// Its value in `properties`.
    fn get(properties: &Properties) -> &Option<Self::Stored>;
    /// Its place in `properties`.
    fn place(properties: &mut Properties) -> &mut Option<Self::Stored>;
}

/// A type that a field bound to the property `P` can have.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not fit the property `{P}`",
    label = "wrong type for this property",
    note = "ContentType, ContentEncoding and ReplyTo take `String`; CorrelationId and MessageId `String` or `Uuid`; Timestamp a time; Expiration `Duration`; Priority `u8`; DeliveryMode `DeliveryMode`; each may be an `Option`"
)]
pub trait Fits<P: Property>: Sized {
    /// The property's value, or `None` to leave it unset.
    fn write(&self) -> Result<Option<P::Stored>, String>;
    /// The field's value.
    fn read(stored: &P::Stored) -> Result<Self, String>;
    /// The field's value when the property is unset.
    fn when_missing() -> Option<Self> {
        None
    }
}

/// Sets the property `P` from a field.
pub fn write_property<P: Property, T>(
    envelope: &mut Envelope,
    field: &T,
    write: impl FnOnce(&T) -> Result<Option<P::Stored>, String>,
) -> Result<()> {
    *P::place(&mut envelope.properties) = write(field).map_err(|cause| {
        Error::new(ErrorKind::Encode, format!("cannot write the property {}: {cause}", P::NAME))
    })?;
    Ok(())
}

/// Reads the property `P`, or asks `missing` if the message lacks it.
pub fn read_property<P: Property, T>(
    envelope: &Envelope,
    read: impl FnOnce(&P::Stored) -> Result<T, String>,
    missing: impl FnOnce() -> Option<T>,
) -> Result<T, DecodeError> {
    let field = match P::get(&envelope.properties) {
        Some(stored) => read(stored),
        None => missing().ok_or_else(|| "it is missing".into()),
    };
    field
        .map_err(|cause| DecodeError::new(format!("cannot read the property {}: {cause}", P::NAME)))
}

macro_rules! properties {
    ($($name:ident: $field:ident as $stored:ty;)+) => {$(
        #[doc = concat!("The property `", stringify!($name), "`.")]
        pub enum $name {}

        impl Property for $name {
            const NAME: &str = stringify!($name);
            type Stored = $stored;

            fn get(properties: &Properties) -> &Option<$stored> {
                &properties.$field
            }

            fn place(properties: &mut Properties) -> &mut Option<$stored> {
                &mut properties.$field
            }
        }
    )+};
}

properties! {
    ContentType: content_type as Text;
    ContentEncoding: content_encoding as Text;
    ReplyTo: reply_to as Text;
    CorrelationId: correlation_id as Text;
    MessageId: message_id as Text;
    Timestamp: timestamp as u64;
    Expiration: expiration as Duration;
    Priority: priority as u8;
    DeliveryMode: delivery_mode as crate::DeliveryMode;
}

macro_rules! text_fits {
    ($type:ty, $write:expr => $($property:ty),+) => {$(
        #[diagnostic::do_not_recommend]
        impl Fits<$property> for $type {
            fn write(&self) -> Result<Option<Text>, String> {
                Ok(Some($write(self)))
            }

            fn read(stored: &Text) -> Result<Self, String> {
                stored.parse().map_err(|error| format!("{stored:?}: {error}"))
            }
        }
    )+};
}

text_fits!(String, |text: &str| text.into() => ContentType, ContentEncoding, ReplyTo, CorrelationId, MessageId);
text_fits!(Uuid, |id: &Uuid| Text::from(*id) => CorrelationId, MessageId);

macro_rules! stored_fits {
    ($($type:ty => $property:ty, else $missing:expr;)+) => {$(
        #[diagnostic::do_not_recommend]
        impl Fits<$property> for $type {
            fn write(&self) -> Result<Option<Self>, String> {
                Ok(Some(*self))
            }

            fn read(stored: &Self) -> Result<Self, String> {
                Ok(*stored)
            }

            fn when_missing() -> Option<Self> {
                $missing
            }
        }
    )+};
}

// AMQP gives an unset priority and an unset delivery mode these meanings.
stored_fits! {
    Duration => Expiration, else None;
    u8 => Priority, else Some(0);
    crate::DeliveryMode => DeliveryMode, else Some(Self::Transient);
}

macro_rules! time_fits {
    ($($(#[$condition:meta])? $type:ty;)+) => {$(
        $(#[$condition])?
        #[diagnostic::do_not_recommend]
        impl Fits<Timestamp> for $type {
            fn write(&self) -> Result<Option<u64>, String> {
                let seconds = self.to_jiff()?.as_second();
                u64::try_from(seconds).map(Some).map_err(|_| "it is before 1970".into())
            }

            fn read(seconds: &u64) -> Result<Self, String> {
                Self::from_jiff(from_seconds(*seconds)?)
            }
        }
    )+};
}

time_fits! {
    std::time::SystemTime;
    jiff::Timestamp;
    #[cfg(feature = "chrono")] chrono::DateTime<chrono::Utc>;
    #[cfg(feature = "chrono")] chrono::DateTime<chrono::FixedOffset>;
    #[cfg(feature = "time")] time::OffsetDateTime;
    #[cfg(feature = "time")] time::UtcDateTime;
}

#[diagnostic::do_not_recommend]
impl<P: Property, T: Fits<P>> Fits<P> for Option<T> {
    fn write(&self) -> Result<Option<P::Stored>, String> {
        self.as_ref().map_or(Ok(None), T::write)
    }

    fn read(stored: &P::Stored) -> Result<Self, String> {
        T::read(stored).map(Some)
    }

    fn when_missing() -> Option<Self> {
        Some(None)
    }
}
