//! Finds where in a body an error is.

use std::fmt::{self, Display};

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

/// Puts in front of an error the path of the value in which `json` breaks off.
pub(super) fn located(json: &[u8], error: &dyn Display) -> String {
    let json = [json, b"?"].concat();
    let broken = serde_path_to_error::deserialize::<_, Passed>(
        &mut serde_json::Deserializer::from_slice(&json),
    );
    let path = broken.err().map(|broken| broken.path().to_string()).unwrap_or_default();
    match path.trim_end_matches(['.', '?']) {
        "" => error.to_string(),
        path => format!("{path}: {error}"),
    }
}

/// A value that is walked through and not kept. As a tree it could take a hundred times its size,
/// and `IgnoredAny` would leave no path.
struct Passed;

impl<'de> Deserialize<'de> for Passed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! pass {
    ($($method:ident($($type:ty)?)),+) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )+};
}

impl<'de> Visitor<'de> for Passed {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    pass!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        while entries.next_entry::<Self, Self>()?.is_some() {}
        Ok(self)
    }
}
