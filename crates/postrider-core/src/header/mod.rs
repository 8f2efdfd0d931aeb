pub(crate) mod fields;
mod scalar;
pub(crate) mod time;
mod value;

pub use self::value::Value;
use crate::Text;

/// A message's headers. Names are case-sensitive, and their order means nothing.
#[derive(Clone, Debug, Default)]
pub struct Headers(Vec<(Text, Value)>);

/// A type that can be a header. It is written as text, and read from text or any value that fits.
///
/// Derive it for an enum of unit variants. For any other type, the attributes
/// `#[header("name", text)]` and `#[header("name", with = module)]` need no impl.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a header",
    label = "not a `HeaderValue`",
    note = "for a `Display + FromStr` type, write `#[header(\"name\", text)]`",
    note = "for a unit enum, derive `HeaderValue`; for anything else, write `#[header(\"name\", with = module)]`"
)]
pub trait HeaderValue: Sized {
    /// The header's text, or `None` to write no header. An error fails the publish.
    fn to_header(&self) -> Result<Option<Text>, String>;

    /// Reads a header. An error makes the message poison.
    fn from_header(value: &Value) -> Result<Self, String>;

    /// The value when the header is absent. By default there is none, and the message is poison.
    fn when_missing() -> Option<Self> {
        None
    }

    #[doc(hidden)]
    const FORM: HeaderForm = HeaderForm::Text;

    /// An enum's discriminant.
    #[doc(hidden)]
    fn to_number(&self) -> Option<i64> {
        None
    }

    #[doc(hidden)]
    fn from_number(_number: i64) -> Option<Self> {
        None
    }
}

/// What a header's text stands for, so that it can be put in another framework's words.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderForm {
    Text,
    Integer,
    Float,
    Bool,
    Uuid,
    Enum,
    /// A time with a zone.
    Instant,
    /// A time with none.
    DateTime,
    Date,
    Time,
    Duration,
}

impl PartialEq for Headers {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.0.iter().all(|entry| other.0.contains(entry))
    }
}

impl Headers {
    /// No headers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Headers whose names are known to differ, as those of a stored table do.
    pub fn from_entries(entries: Vec<(Text, Value)>) -> Self {
        Self(entries)
    }

    /// Makes room for this many more.
    pub fn reserve(&mut self, more: usize) {
        self.0.reserve(more);
    }

    /// The value of the header `name`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// The header `name`, if it holds text.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// Sets a header, in place of any with the same name.
    pub fn insert(&mut self, name: impl Into<Text>, value: impl Into<Value>) {
        let (name, value) = (name.into(), value.into());
        match self.0.iter_mut().find(|(key, _)| *key == name) {
            Some((_, old)) => *old = value,
            None => self.0.push((name, value)),
        }
    }

    /// Removes a header, and returns its value.
    pub fn remove(&mut self, name: &str) -> Option<Value> {
        let index = self.0.iter().position(|(key, _)| key == name)?;
        Some(self.0.remove(index).1)
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }

    /// How many headers there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes that count towards [the limit](crate::limits::HEADER_BYTES): names, values and
    /// the few bytes that frame each.
    pub fn size(&self) -> usize {
        self.iter().map(|(name, value)| 1 + name.len() + value.size()).sum()
    }
}
