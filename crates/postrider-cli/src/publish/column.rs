//! The option `--column`.

use std::str::FromStr;

use jiff::civil;
use postrider::transport::{Cell, ColumnKind};
use postrider::{ColumnValue, Uuid};
use serde_json::Value;

#[derive(Clone)]
pub struct Column {
    name: String,
    kind: Option<ColumnKind>,
    /// The same for every line. With none, it comes from the line's field.
    fixed: Option<Cell>,
}

impl FromStr for Column {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (head, value) =
            text.split_once('=').map_or((text, None), |(head, value)| (head, Some(value)));
        let (name, kind) =
            head.split_once(':').map_or((head, None), |(name, kind)| (name, Some(kind)));
        postrider_syntax::name::check_column(name)?;
        let kind = kind.map(|word| {
            let names = ColumnKind::ALL.map(|kind| format!("{kind:?}").to_lowercase());
            let place = names.iter().position(|name| name.eq_ignore_ascii_case(word));
            place.map(|place| ColumnKind::ALL[place]).ok_or_else(|| {
                postrider_syntax::unknown("type", word, &names.each_ref().map(String::as_str))
            })
        });
        let mut column = Self { name: name.into(), kind: kind.transpose()?, fixed: None };
        column.fixed = value
            .map(|value| column.of_text(value, guess(&value.parse().unwrap_or_default())))
            .transpose()?;
        Ok(column)
    }
}

impl Column {
    pub fn needs_field(&self) -> bool {
        self.fixed.is_none()
    }

    /// There is none for a null.
    pub fn cell(&self, line: &Value) -> Result<Option<Cell>, String> {
        match line.get(&self.name) {
            _ if self.fixed.is_some() => Ok(self.fixed.clone()),
            None => Err(format!(
                "it has no field `{}` for that column; write null if it has no value",
                self.name
            )),
            Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => self.of_text(text, ColumnKind::Text).map(Some),
            Some(Value::Array(_) | Value::Object(_)) => Err(format!(
                "its field `{}` is a list or an object, which no column can hold",
                self.name
            )),
            Some(other) => self.of_text(&other.to_string(), guess(other)).map(Some),
        }
    }

    fn of_text(&self, text: &str, guess: ColumnKind) -> Result<Cell, String> {
        match self.kind.unwrap_or(guess) {
            ColumnKind::Integer => self.of::<i64>(text),
            ColumnKind::Float => self.of::<f64>(text),
            ColumnKind::Bool => self.of::<bool>(text),
            ColumnKind::Text => self.of::<String>(text),
            ColumnKind::Uuid => self.of::<Uuid>(text),
            ColumnKind::Date => self.of::<civil::Date>(text),
            ColumnKind::Time => self.of::<civil::Time>(text),
            ColumnKind::Timestamp => {
                self.of::<jiff::Timestamp>(text).or_else(|_| self.of::<civil::DateTime>(text))
            }
        }
    }

    fn of<T: ColumnValue>(&self, text: &str) -> Result<Cell, String> {
        let shown = postrider_syntax::quoted(text);
        let value = T::from_header(&text.into())
            .map_err(|cause| format!("the column `{}` cannot hold {shown}: {cause}", self.name))?;
        Cell::new::<T>((*self.name).into(), false, &value).map_err(|error| error.to_string())
    }
}

fn guess(value: &Value) -> ColumnKind {
    match value {
        Value::Bool(_) => ColumnKind::Bool,
        Value::Number(number) if number.is_f64() => ColumnKind::Float,
        Value::Number(_) => ColumnKind::Integer,
        _ => ColumnKind::Text,
    }
}
