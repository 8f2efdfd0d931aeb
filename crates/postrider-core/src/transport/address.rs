use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use postrider_syntax::name::NAMESPACE_SEPARATOR;
use postrider_syntax::{quoted, unknown};

use crate::{Error, Result};

/// A URL, cut into its scheme, its location and its options.
///
/// Each layer takes the options that it knows, and [`finish`](Self::finish) refuses the rest.
/// Since a URL may hold a password, neither `Debug` nor an error shows the location.
pub struct Address {
    scheme: String,
    location: String,
    options: Vec<(String, String)>,
    known: Vec<&'static str>,
    may_create: bool,
}

impl Address {
    /// Reads `scheme://location?name=value&..`. White space around it and the scheme's case do not
    /// matter.
    pub fn parse(url: &str) -> Result<Self> {
        let url = url.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let is_scheme = |text: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-".contains(c))
        };
        let parts = url.split_once(':').filter(|(scheme, rest)| {
            // Without slashes, `user:password@host` would pass for a scheme and a location.
            is_scheme(scheme) && (rest.starts_with("//") || scheme.eq_ignore_ascii_case("sqlite"))
        });
        let Some((scheme, rest)) = parts else {
            let cause = if url.is_empty() { "is empty" } else { "does not start with a scheme" };
            return Err(Error::invalid(format!(
                "the URL {cause}; write one such as `sqlite://bus.db` or `memory://`"
            )));
        };
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        if query.contains('@') && location.contains(':') {
            return Err(Error::invalid(
                "the URL has an `@` after its `?`; percent-encode a `?` in the password as `%3F`, \
                 and an `@` in an option as `%40`",
            ));
        }
        let options = query.split('&').filter(|option| !option.is_empty()).map(|option| {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            Ok((Self::decode(name)?.to_ascii_lowercase(), Self::decode(value)?))
        });
        Ok(Self {
            scheme: scheme.to_ascii_lowercase(),
            location: location.into(),
            options: options.collect::<Result<_>>()?,
            known: Vec::new(),
            may_create: true,
        })
    }

    /// The same address, at which connecting must create nothing.
    #[must_use]
    pub fn existing(self) -> Self {
        Self { may_create: false, ..self }
    }

    /// Whether connecting may create or migrate files, tables and keys.
    pub fn may_create(&self) -> bool {
        self.may_create
    }

    /// Undoes the percent-encoding of a part of a URL.
    pub fn decode(part: &str) -> Result<String> {
        let decoded = percent_decode_str(part).decode_utf8();
        decoded.map(Into::into).map_err(|_| Error::invalid("a `%` escape in the URL is not UTF-8"))
    }

    /// The scheme, in lower case.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// All between `://` and `?`, still percent-encoded.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Takes the option `name`, if the URL has it.
    pub fn take<T: FromStr<Err: fmt::Display>>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.known.push(name);
        let taken: Vec<_> = self.options.extract_if(.., |(key, _)| key == name).collect();
        match &taken[..] {
            [] => Ok(None),
            [(_, value)] => value.parse().map(Some).map_err(|error| {
                Error::invalid(format!("the URL option `{name}` is invalid: {error}"))
            }),
            _ => Err(Error::invalid(format!("the URL has the option `{name}` more than once"))),
        }
    }

    /// Takes the option `namespace`.
    pub fn take_namespace(&mut self) -> Result<Namespace> {
        Ok(self.take("namespace")?.unwrap_or_default())
    }

    /// Fails if the URL has an option that nobody took.
    pub fn finish(&self) -> Result<()> {
        match self.options.first() {
            // It may be the rest of that password.
            Some(_) if self.known.iter().any(|name| name.contains("password")) => {
                Err(Error::invalid(
                    "the URL has an unknown option; in an option's value, percent-encode `&` as `%26`",
                ))
            }
            Some((name, _)) => Err(Error::invalid(unknown("URL option", name, &self.known))),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Address").field("scheme", &self.scheme).finish_non_exhaustive()
    }
}

/// Keeps the queues and exchanges of one environment apart from the others on a server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespace {
    prefix: String,
}

impl Namespace {
    const MAX_BYTES: usize = 40;

    /// The name that the server knows a queue or an exchange by: `namespace|name`, or `name` alone
    /// outside any namespace.
    pub fn qualify(&self, name: &str) -> String {
        [&self.prefix, name].concat()
    }

    /// The name that users know, if `qualified` belongs to this namespace.
    pub fn strip<'a>(&self, qualified: &'a str) -> Option<&'a str> {
        qualified.strip_prefix(&self.prefix).filter(|name| !name.contains(NAMESPACE_SEPARATOR))
    }
}

impl FromStr for Namespace {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if name.is_empty() || name.len() > Self::MAX_BYTES || !plain {
            let (name, most) = (quoted(name), Self::MAX_BYTES);
            return Err(format!("{name} is not 1 to {most} letters, digits, `-`, `_` or `.`"));
        }
        Ok(Self { prefix: format!("{name}{NAMESPACE_SEPARATOR}") })
    }
}
