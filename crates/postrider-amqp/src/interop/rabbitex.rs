//! Messages of [RabbitEx](https://github.com/RabbitExpress/RabbitEx-Java) 2.0: a [`Text`], or a struct
//! with `#[message(rabbitex)]`, whose JSON is then the text.

use postrider_core::__private::{Codecs, SerializeBody};
use postrider_core::transport::Layout;
use postrider_core::{
    Convention, DecodeError, DefaultRoute, Description, Envelope, Error, ErrorKind, ErrorRoute,
    Json, Message, RawMessage, Result,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Plain text, as RabbitEx's `publish` and `handleMessage` have it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Text {
    /// The text.
    pub text: String,
    /// If it is an error message: what the consumer did with the message that had this text.
    pub error_action: Option<ErrorAction>,
}

/// What a consumer did with a message that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum ErrorAction {
    /// It gave it up.
    Reject,
    /// It will try again.
    Requeue,
}

impl Text {
    /// An ordinary message.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), error_action: None }
    }
}

impl Message for Text {
    const DESCRIPTION: Description = Description {
        route: DefaultRoute::Open,
        convention: Some(&RabbitEx),
        ..Description::DEFAULT
    };

    fn name() -> postrider_core::Text {
        "Text".into()
    }

    fn is_untyped() -> bool {
        true
    }

    fn encode_with(&self, envelope: &mut Envelope, _: &Codecs) -> Result<()> {
        envelope.name = None;
        envelope.body = Body::new(self.text.clone(), self.error_action).to_json().into();
        Ok(())
    }

    fn decode_with(envelope: &Envelope, codecs: &Codecs) -> Result<Self, DecodeError> {
        let Json(Body { message, error_action, .. }) =
            super::keys::decode(envelope, codecs, |body| Ok(Json(body)))?;
        Ok(Self { text: message, error_action })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    message: String,
    message_type: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_exchange: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_action: Option<ErrorAction>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Kind {
    Message,
    Error,
}

impl Body {
    fn new(message: String, error_action: Option<ErrorAction>) -> Self {
        let message_type = if error_action.is_some() { Kind::Error } else { Kind::Message };
        Self { message, message_type, error_exchange: None, error_subject: None, error_action }
    }

    fn to_json(&self) -> Vec<u8> {
        // Strings always serialise.
        serde_json::to_vec(self).unwrap_or_default()
    }
}

#[doc(hidden)]
#[derive(Debug)]
pub struct RabbitEx;

impl Convention for RabbitEx {
    fn layout(&self) -> Layout {
        Layout::foreign([])
    }

    fn seal(&self, envelope: &mut Envelope) {
        let Some(route) = envelope.error_route.take() else { return };
        if let Ok(body) = serde_json::from_slice::<Body>(&envelope.body) {
            let (error_exchange, error_subject) =
                (Some(route.exchange.to_string()), Some(route.subject.to_string()));
            envelope.body = Body { error_exchange, error_subject, ..body }.to_json().into();
        }
    }

    fn report(&self, envelope: &Envelope, is_final: bool) -> Option<(ErrorRoute, RawMessage)> {
        let body = serde_json::from_slice::<Body>(&envelope.body)
            .ok()
            .filter(|body| body.message_type == Kind::Message)?;
        let route = ErrorRoute {
            exchange: body.error_exchange?.into(),
            subject: body.error_subject.unwrap_or_default().into(),
        };
        let action = if is_final { ErrorAction::Reject } else { ErrorAction::Requeue };
        Some((route, RawMessage::bytes(Body::new(body.message, Some(action)).to_json())))
    }
}

/// Makes the encoded body of a struct the text of a message.
#[doc(hidden)]
pub fn wrap(envelope: &mut Envelope) -> Result<()> {
    let text = str::from_utf8(&envelope.body)
        .map_err(|_| Error::new(ErrorKind::Encode, "RabbitEx carries only UTF-8 text"))?;
    envelope.body = Body::new(text.into(), None).to_json().into();
    Ok(())
}

#[doc(hidden)]
pub fn decode<B: DeserializeOwned, M: SerializeBody>(
    envelope: &Envelope,
    codecs: &Codecs,
    finish: impl Fn(B) -> Result<M, DecodeError>,
) -> Result<M, DecodeError> {
    let (mut inner, outer) = (Envelope::default(), Text::decode_with(envelope, codecs)?);
    if outer.error_action.is_some() {
        return Err(DecodeError::new(
            "it reports a consumer's error; take those as `rabbitex::Text`",
        ));
    }
    inner.body = outer.text.into();
    super::keys::decode(&inner, codecs, finish)
}
