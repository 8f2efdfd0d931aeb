//! Builds statements from templates that all dialects share.
//!
//! In a template, `?1` is an argument, `{$messages}` a table, `{#name}` a name that only gets the
//! prefix, and `{now}` one of the dialect's fragments. `{ready}` is the position of a
//! row that is ready. A list of ids or keys is preceded by its own `IN`.

use std::fmt::Write;

use postrider_core::transport::{Address, Namespace};
use postrider_core::{ColumnKind, Error, Fingerprint, Result, Value};

use crate::dialect::Syntax;
use crate::rows::READY_AT;

/// A bound value.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Integer(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
    NoBytes,
    Ids(&'a [i64]),
    Keys(&'a [Fingerprint]),
    Cell(ColumnKind, &'a Value),
}

/// Where in a database Postrider's tables are.
pub struct Tables {
    pub syntax: &'static Syntax,
    pub schema: Option<String>,
    pub prefix: String,
    pub namespace: Namespace,
    /// Whether they may be created or migrated.
    pub may_create: bool,
}

pub struct Query<'a> {
    pub sql: String,
    pub arguments: Vec<Argument<'a>>,
    /// Whether ids are spelled out in it, so that it will never be run again.
    pub is_one_off: bool,
    tables: &'a Tables,
}

impl Tables {
    /// Takes Postrider's own options from a URL.
    pub fn read(address: &mut Address, syntax: &'static Syntax) -> Result<Self> {
        let mut identifier = |option, longest| match address.take::<String>(option)? {
            Some(name) if !is_plain(&name) || name.len() > longest => Err(Error::invalid(format!(
                "the URL option `{option}` must be a lower-case letter, then more of those, digits and \
                 `_`: {longest} at most"
            ))),
            name => Ok(name),
        };
        let schema = if syntax.has_schemas { identifier("schema", 63)? } else { None };
        // With a column's name, an index's then fits in the 63 bytes that PostgreSQL keeps.
        let prefix = identifier("table_prefix", 30)?.unwrap_or_else(|| "postrider_".into());
        Ok(Self {
            syntax,
            schema,
            prefix,
            namespace: address.take_namespace()?,
            may_create: address.may_create(),
        })
    }

    pub fn query<'a>(&'a self, template: &str, arguments: &[Argument<'a>]) -> Query<'a> {
        let mut query = Query {
            sql: String::with_capacity(template.len() * 2),
            arguments: Vec::new(),
            is_one_off: false,
            tables: self,
        };
        query.add(template, arguments);
        query
    }
}

fn is_plain(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

impl<'a> Query<'a> {
    pub fn add(&mut self, mut template: &str, arguments: &[Argument<'a>]) -> &mut Self {
        while let Some(at) = template.find(['?', '{']) {
            self.sql.push_str(&template[..at]);
            template = match template.as_bytes()[at..] {
                [b'?', digit, ..] => {
                    self.bind(arguments[usize::from(digit - b'1')]);
                    &template[at + 2..]
                }
                _ => {
                    let (name, rest) = template[at + 1..].split_once('}').unwrap_or_default();
                    self.expand(name, arguments);
                    rest
                }
            };
        }
        self.text(template)
    }

    /// Adds SQL that is no template.
    pub fn text(&mut self, sql: &str) -> &mut Self {
        self.sql.push_str(sql);
        self
    }

    /// Adds a name that has been checked to hold no quote.
    pub fn name(&mut self, name: &str) -> &mut Self {
        let quote = self.tables.syntax.quote;
        self.sql.extend([quote].into_iter().chain(name.chars()).chain([quote]));
        self
    }

    pub fn bind(&mut self, argument: Argument<'a>) -> &mut Self {
        let syntax = self.tables.syntax;
        match (argument, syntax.id_list) {
            (Argument::Ids(_), Some([before, after])) => {
                self.text(before).parameter(argument).text(after)
            }
            (Argument::Ids(ids), None) => {
                self.is_one_off = true;
                let list = format!("{ids:?}");
                self.text("IN (").text(list.trim_matches(['[', ']'])).text(")")
            }
            (Argument::Keys(_), _) if syntax.has_arrays => {
                self.text("= ANY(").parameter(argument).text(")")
            }
            (Argument::Keys(keys), _) => self
                .text("IN (")
                .each(",", keys, |query, key| _ = query.parameter(Argument::Bytes(&key.0)))
                .text(")"),
            (Argument::Cell(kind, _), _) if syntax.casts.contains(&kind) => self
                .text("CAST(")
                .parameter(argument)
                .text(" AS ")
                .text((syntax.column_type)(kind))
                .text(")"),
            _ => self.parameter(argument),
        }
    }

    /// Adds each item, with commas or another `separator` between them.
    pub fn each<T>(
        &mut self,
        separator: &str,
        items: impl IntoIterator<Item = T>,
        mut add: impl FnMut(&mut Self, T),
    ) -> &mut Self {
        for (index, item) in items.into_iter().enumerate() {
            add(self.text(if index > 0 { separator } else { "" }), item);
        }
        self
    }

    fn parameter(&mut self, argument: Argument<'a>) -> &mut Self {
        self.arguments.push(argument);
        if !self.tables.syntax.numbers_parameters {
            return self.text("?");
        }
        // Writing to a `String` does not fail.
        let _ = write!(self.sql, "${}", self.arguments.len());
        self
    }

    fn expand(&mut self, name: &str, arguments: &[Argument<'a>]) {
        let Tables { syntax, schema, prefix, .. } = self.tables;
        if let Some(schema) = schema.as_ref().filter(|_| name.starts_with('$')) {
            self.name(schema).text(".");
        }
        match name.strip_prefix(['$', '#']) {
            None if name == "ready" => self.text(&format!("_rank + {READY_AT}")),
            Some(name) => self.text(prefix).text(name),
            None => self.add(
                syntax.fragments.iter().find(|(key, _)| *key == name).map_or("", |(_, sql)| sql),
                arguments,
            ),
        };
    }
}
