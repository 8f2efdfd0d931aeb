pub(crate) mod body;
mod canonical;
mod fingerprint;
mod finite;
mod json;
pub(crate) mod naming;
mod path;
pub mod property;
mod raw;

pub use self::fingerprint::{Fingerprint, Fingerprinter};
pub use self::json::Json;
pub use self::raw::RawMessage;
use crate::codec::Codecs;
use crate::{ColumnSpec, Convention, DecodeError, Destination, Envelope, Result, Text};

/// A type that can be published and handled. Derive it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a message",
    label = "not a `Message`",
    note = "add `#[derive(Message)]` to the type, or wrap a serde type in `Json`"
)]
pub trait Message: Sized + Send + 'static {
    /// What is known of the type without a value.
    #[doc(hidden)]
    const DESCRIPTION: Description;

    /// The name that the message travels under.
    fn name() -> Text;

    /// Whether the type stands for any message, so that it handles those of every name.
    #[doc(hidden)]
    fn is_untyped() -> bool {
        false
    }

    /// Whether a message that travels under `name` is one of this type.
    #[doc(hidden)]
    fn has_name(name: &str) -> bool {
        Self::is_untyped() || Self::name() == name || Self::DESCRIPTION.is_also_called(name)
    }

    /// The type's dequeue columns.
    #[doc(hidden)]
    fn column_specs() -> Vec<ColumnSpec> {
        Vec::new()
    }

    /// The queue or exchange that this value goes to.
    #[doc(hidden)]
    fn destination(&self) -> Destination {
        match Self::DESCRIPTION.route {
            DefaultRoute::Queue(Some(name)) => Destination::Queue(Text::from_static(name)),
            DefaultRoute::Exchange(Some(name)) => Destination::Exchange(Text::from_static(name)),
            _ => Destination::Queue(Self::name()),
        }
    }

    /// The subject that this value is published with.
    #[doc(hidden)]
    fn subject(&self) -> Result<Text> {
        Ok(Text::from_static(Self::DESCRIPTION.subject))
    }

    /// Writes the body, headers and properties into `envelope`, which has its name already.
    #[doc(hidden)]
    fn encode_with(&self, envelope: &mut Envelope, codecs: &Codecs) -> Result<()>;

    /// Reads a value out of `envelope`.
    #[doc(hidden)]
    fn decode_with(envelope: &Envelope, codecs: &Codecs) -> Result<Self, DecodeError>;

    /// Writes the body, headers and properties into `envelope`, with the codecs that are built in.
    fn encode(&self, envelope: &mut Envelope) -> Result<()> {
        self.encode_with(envelope, &Codecs::new())
    }

    /// Reads a value out of `envelope`, with the codecs that are built in.
    fn decode(envelope: &Envelope) -> Result<Self, DecodeError> {
        Self::decode_with(envelope, &Codecs::new())
    }

    /// Starts its fingerprint, if the type is unique.
    #[doc(hidden)]
    fn fingerprinter(&self) -> Result<Option<Fingerprinter>> {
        Ok(None)
    }
}

/// A message that is answered: one with `#[message(reply = Type)]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a request",
    label = "it has no reply",
    note = "add `#[message(reply = Type)]` to the type"
)]
pub trait Request: Message {
    /// What its handler returns.
    type Reply: Message;
}

/// What is known of a message type without a value.
#[derive(Clone, Copy, Debug)]
pub struct Description {
    /// Other names that its handlers accept.
    pub aliases: &'static [&'static str],
    /// Where it goes unless a publish says otherwise.
    pub route: DefaultRoute,
    /// Its subject, with the byte 1 for each placeholder; or `#`, if it can have any.
    pub subject: &'static str,
    /// Whether a publish that matches no binding succeeds.
    pub allow_unrouted: bool,
    /// Whether a field is bound to `Priority`.
    pub prioritized: bool,
    /// Whether a publish is skipped while an equal message waits.
    pub unique: bool,
    /// Whether it is a [`Request`].
    pub is_request: bool,
    /// The other framework that it follows, if any.
    pub convention: Option<&'static dyn Convention>,
}

/// Where a message type goes unless a publish says otherwise.
#[derive(Clone, Copy, Debug)]
pub enum DefaultRoute {
    /// To a queue named after the message.
    OwnQueue,
    /// To this queue. `None` if the name has placeholders.
    Queue(Option<&'static str>),
    /// To this exchange. `None` if the name has placeholders.
    Exchange(Option<&'static str>),
    /// The type is a wrapper with no route of its own. It behaves as `OwnQueue`, except that
    /// workers which bind it to an exchange get a queue each.
    Open,
}

impl Description {
    /// A message with no attributes.
    pub const DEFAULT: Self = Self {
        aliases: &[],
        route: DefaultRoute::OwnQueue,
        subject: "",
        allow_unrouted: false,
        prioritized: false,
        unique: false,
        is_request: false,
        convention: None,
    };

    /// Whether the type says that it goes to an exchange.
    pub const fn has_exchange(&self) -> bool {
        matches!(self.route, DefaultRoute::Exchange(_))
    }

    /// Whether the type is a wrapper with no route of its own.
    pub const fn is_open(&self) -> bool {
        matches!(self.route, DefaultRoute::Open)
    }

    /// Whether `name` is an alias of the type, or another spelling of its name.
    pub fn is_also_called(&self, name: &str) -> bool {
        self.aliases.contains(&name)
            || self.convention.is_some_and(|convention| convention.is_called(name))
    }

    /// The pattern that matches every subject of the type: `*` for each word with a placeholder,
    /// or `#` if the type has no subject.
    pub fn pattern(&self) -> String {
        use postrider_syntax::subject::{HOLE, words};
        if let Some(pattern) = self.convention.and_then(Convention::pattern) {
            return pattern.into();
        }
        let words: Vec<_> =
            words(self.subject).map(|word| if word.contains(HOLE) { "*" } else { word }).collect();
        // A lone placeholder may be empty, and then the subject has no word for `*` to match.
        if matches!(words[..], [] | ["*"]) { "#".into() } else { words.join(".") }
    }
}
