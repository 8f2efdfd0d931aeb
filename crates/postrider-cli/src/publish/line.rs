//! Makes a message of a line.

use postrider::__private::{Codecs, Description};
use postrider::transport::Cell;
use postrider::{DecodeError, Envelope, Message, RawMessage, Text};
use serde::de::IgnoredAny;

use super::column::Column;

/// What all the lines' messages have in common.
pub struct Shape {
    blank: RawMessage,
    columns: Vec<Column>,
    is_text: bool,
}

pub struct Line(RawMessage, Vec<Cell>);

impl Shape {
    pub fn new(
        name: Option<String>,
        headers: &[(String, String)],
        columns: Vec<Column>,
        is_text: bool,
    ) -> Self {
        let mut blank = RawMessage::default().content_type(if is_text {
            "text/plain"
        } else {
            "application/json"
        });
        blank.name = name.map(Text::from);
        let blank = headers.iter().fold(blank, |blank, (name, value)| blank.header(name, &**value));
        Self { blank, columns, is_text }
    }

    pub fn make(&self, line: Vec<u8>) -> Result<Line, String> {
        let text = str::from_utf8(&line).map_err(|error| {
            format!("it is not UTF-8, from its byte {} on", error.valid_up_to() + 1)
        })?;
        let mut fields = serde_json::Value::Null;
        if self.columns.iter().any(Column::needs_field) {
            fields = serde_json::from_str(text).map_err(not_json)?;
        } else if !self.is_text {
            serde_json::from_str::<IgnoredAny>(text).map_err(not_json)?;
        }
        let cells = self
            .columns
            .iter()
            .filter_map(|column| column.cell(&fields).transpose())
            .collect::<Result<_, _>>()?;
        let mut message = self.blank.clone();
        message.body = line.into();
        Ok(Line(message, cells))
    }
}

fn not_json(error: serde_json::Error) -> String {
    let hint = if error.is_eof() {
        "; each message must be on one line, as `jq -c` prints it"
    } else {
        ""
    };
    format!("it is not JSON: {}{hint}", error.to_string().replace("at line 1 column", "at column"))
}

impl Line {
    pub fn size(&self) -> usize {
        self.0.body.len() + self.0.headers.size()
    }
}

impl Message for Line {
    const DESCRIPTION: Description = RawMessage::DESCRIPTION;

    fn name() -> Text {
        RawMessage::name()
    }

    fn encode_with(&self, envelope: &mut Envelope, codecs: &Codecs) -> postrider::Result<()> {
        envelope.columns.clone_from(&self.1);
        self.0.encode_with(envelope, codecs)
    }

    fn decode_with(envelope: &Envelope, codecs: &Codecs) -> Result<Self, DecodeError> {
        Ok(Self(RawMessage::decode_with(envelope, codecs)?, envelope.columns.clone()))
    }
}
