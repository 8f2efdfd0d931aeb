use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;

use smol_str::{SmolStr, ToSmolStr};

/// Text that is cheap to clone. Most names and headers are short enough to need no allocation.
#[derive(
    Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
#[serde(transparent)]
pub struct Text(SmolStr);

impl Text {
    /// The empty text.
    pub const fn new() -> Self {
        Self::from_static("")
    }

    /// A literal, which is not copied.
    pub const fn from_static(text: &'static str) -> Self {
        Self(SmolStr::new_static(text))
    }

    /// What a value displays as.
    pub fn display(value: &impl fmt::Display) -> Self {
        Self(value.to_smolstr())
    }
}

macro_rules! made_from {
    ($($type:ty),+) => {$(
        impl From<$type> for Text {
            #[inline]
            fn from(text: $type) -> Self {
                Self(SmolStr::new(text))
            }
        }

        impl PartialEq<$type> for Text {
            fn eq(&self, other: &$type) -> bool {
                **self == **other
            }
        }
    )+};
}

made_from!(&str, &mut str, String, Cow<'_, str>);

impl From<uuid::Uuid> for Text {
    fn from(id: uuid::Uuid) -> Self {
        id.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).into()
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.0.into()
    }
}

impl Deref for Text {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        self
    }
}

impl PartialEq<str> for Text {
    fn eq(&self, other: &str) -> bool {
        &**self == other
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
