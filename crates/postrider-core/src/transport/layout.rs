use std::collections::BTreeMap;

/// How a broker's queue and exchange are declared, where other programs declare them too. A server
/// that has no such things to declare ignores it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Layout {
    /// All the queue's arguments. With `None`, the transport picks its own.
    pub arguments: Option<BTreeMap<String, QueueArgument>>,
    /// The kind of an exchange that has to be created.
    pub exchange_kind: ExchangeKind,
    /// The exchange through which a request is answered, with its `ReplyTo` as the subject.
    pub reply_exchange: Option<&'static str>,
}

impl Layout {
    /// That of a queue with exactly these arguments.
    pub fn foreign(arguments: impl IntoIterator<Item = (String, QueueArgument)>) -> Self {
        Self { arguments: Some(arguments.into_iter().collect()), ..Self::default() }
    }
}

/// The kinds of RabbitMQ's exchanges that route by subject.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ExchangeKind {
    /// By pattern.
    #[default]
    Topic,
    /// By the exact subject.
    Direct,
    /// To every queue that is bound.
    Fanout,
}

/// The value of a queue's argument, such as `x-max-length`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
pub enum QueueArgument {
    /// Text.
    Text(String),
    /// An integer.
    Integer(i64),
    /// True or false.
    Bool(bool),
}

impl From<&str> for QueueArgument {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<i64> for QueueArgument {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<bool> for QueueArgument {
    fn from(yes: bool) -> Self {
        Self::Bool(yes)
    }
}
