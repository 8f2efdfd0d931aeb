//! The bytes that an envelope is stored as. `docs/formats.md` describes them.

use std::time::Duration;

use bytes::{Buf, Bytes};

use super::{DeliveryMode, Destination, Envelope, ErrorRoute, JSON, UnixMillis};
use crate::{Cell, ColumnKind, ColumnSpec, DecodeError, Headers, Text, Value, limits};

const VERSION: u8 = 1;

/// Which optional parts follow. They are stored in this order.
mod has {
    pub const EXCHANGE: u64 = 1;
    pub const NAME: u64 = 1 << 1;
    pub const MESSAGE_ID: u64 = 1 << 2;
    pub const JSON_CONTENT: u64 = 1 << 3;
    pub const CONTENT_TYPE: u64 = 1 << 4;
    pub const CONTENT_ENCODING: u64 = 1 << 5;
    pub const CORRELATION_ID: u64 = 1 << 6;
    pub const REPLY_TO: u64 = 1 << 7;
    pub const TIMESTAMP: u64 = 1 << 8;
    pub const EXPIRATION: u64 = 1 << 9;
    pub const PRIORITY: u64 = 1 << 10;
    pub const PERSISTENT: u64 = 1 << 11;
    pub const TRANSIENT: u64 = 1 << 12;
    pub const ERROR_ROUTE: u64 = 1 << 13;
    pub const HISTORY: u64 = 1 << 14;
    pub const COLUMNS: u64 = 1 << 15;
}

impl Envelope {
    /// Appends the stored form to `buffer`.
    pub fn write_to(&self, buffer: &mut Vec<u8>) {
        let properties = &self.properties;
        let start = buffer.len();
        buffer.extend_from_slice(&[VERSION, 0, 0]);
        let mut out = Writer { buffer, flags: 0 };
        out.number(self.enqueued_at.0);
        match &self.route.destination {
            Destination::Queue(queue) => out.bytes(queue.as_bytes()),
            Destination::Exchange(name) => out.flag(has::EXCHANGE).bytes(name.as_bytes()),
        }
        out.bytes(self.route.subject.as_bytes());
        out.text_if(has::NAME, &self.name);
        out.text_if(has::MESSAGE_ID, &properties.message_id);
        if properties.content_type.as_deref() == Some(JSON) {
            out.flag(has::JSON_CONTENT);
        } else {
            out.text_if(has::CONTENT_TYPE, &properties.content_type);
        }
        out.text_if(has::CONTENT_ENCODING, &properties.content_encoding);
        out.text_if(has::CORRELATION_ID, &properties.correlation_id);
        out.text_if(has::REPLY_TO, &properties.reply_to);
        out.number_if(has::TIMESTAMP, properties.timestamp);
        out.number_if(has::EXPIRATION, properties.expiration.map(UnixMillis::count));
        out.number_if(has::PRIORITY, properties.priority.map(u64::from));
        out.flag(match properties.delivery_mode {
            Some(DeliveryMode::Persistent) => has::PERSISTENT,
            Some(DeliveryMode::Transient) => has::TRANSIENT,
            None => 0,
        });
        if let Some(route) = &self.error_route {
            out.flag(has::ERROR_ROUTE).bytes(route.exchange.as_bytes());
            out.bytes(route.subject.as_bytes());
        }
        if let Some(history) = &self.history {
            out.flag(has::HISTORY).bytes(history.to_json().as_bytes());
        }
        if !self.columns.is_empty() {
            out.flag(has::COLUMNS).number(self.columns.len() as u64);
            for Cell { column, value } in &self.columns {
                out.bytes(column.name.as_bytes());
                out.tag(column.kind as u8).tag(column.indexed.into()).value(value);
            }
        }
        out.table(&self.headers);
        out.bytes(&self.body);
        let flags = out.flags.to_le_bytes();
        buffer[start + 1..start + 3].copy_from_slice(&flags[..2]);
    }

    /// The stored form.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut buffer = Vec::with_capacity(self.size());
        self.write_to(&mut buffer);
        buffer
    }

    /// When a message was published, from the first 16 bytes of its stored form.
    pub fn enqueued_at_of(start: &[u8]) -> Option<UnixMillis> {
        let [VERSION, _, _, rest @ ..] = start else { return None };
        Reader { rest: Bytes::copy_from_slice(rest), flags: 0 }.number().ok().map(UnixMillis)
    }

    /// Reads the stored form. The body is a slice of `stored`.
    pub fn from_bytes(stored: Bytes) -> Result<Self, DecodeError> {
        Reader { rest: stored, flags: 0 }.envelope().map_err(|fault| {
            DecodeError::new(format!("the stored envelope is unreadable: {fault}"))
        })
    }
}

impl super::History {
    /// The stored form.
    pub fn to_json(&self) -> String {
        // Strings and integers always serialise.
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Reads the stored form.
    pub fn from_json(json: &[u8]) -> Result<Self, DecodeError> {
        serde_json::from_slice(json)
            .map_err(|error| DecodeError::new(format!("the stored history is unreadable: {error}")))
    }
}

struct Writer<'a> {
    buffer: &'a mut Vec<u8>,
    flags: u64,
}

impl Writer<'_> {
    fn flag(&mut self, flag: u64) -> &mut Self {
        self.flags |= flag;
        self
    }

    fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.buffer.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.buffer.push(number as u8);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.buffer.extend_from_slice(bytes);
    }

    fn text_if(&mut self, flag: u64, text: &Option<Text>) {
        if let Some(text) = text {
            self.flag(flag).bytes(text.as_bytes());
        }
    }

    fn number_if(&mut self, flag: u64, number: Option<u64>) {
        if let Some(number) = number {
            self.flag(flag).number(number);
        }
    }

    fn table(&mut self, headers: &Headers) {
        self.number(headers.len() as u64);
        for (name, value) in headers.iter() {
            self.bytes(name.as_bytes());
            self.value(value);
        }
    }

    fn tag(&mut self, tag: u8) -> &mut Self {
        self.buffer.push(tag);
        self
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Text(text) => self.tag(b's').bytes(text.as_bytes()),
            Value::Bytes(bytes) => self.tag(b'x').bytes(bytes),
            Value::Bool(yes) => self.tag(b'b').number(u64::from(*yes)),
            Value::Integer(number) => self.tag(b'i').number(number.cast_unsigned()),
            Value::Float(number) => self.tag(b'f').number(number.to_bits()),
            Value::Decimal { digits, scale } => {
                self.tag(b'd').number(u64::from(*digits) << 8 | u64::from(*scale));
            }
            Value::Timestamp(seconds) => self.tag(b't').number(*seconds),
            Value::Array(values) => {
                self.tag(b'a').number(values.len() as u64);
                values.iter().for_each(|value| self.value(value));
            }
            Value::Table(headers) => self.tag(b'm').table(headers),
            Value::Null => self.buffer.push(b'n'),
        }
    }
}

struct Reader {
    rest: Bytes,
    flags: u64,
}

type Read<T> = Result<T, String>;

const CUT_SHORT: &str = "it is cut short";

impl Reader {
    fn envelope(mut self) -> Read<Envelope> {
        let version = self.byte()?;
        if version != VERSION {
            return Err(format!("its format is version {version}, and this build reads {VERSION}"));
        }
        self.flags = self.rest.try_get_u16_le().map_err(|_| CUT_SHORT)?.into();
        let mut envelope = Envelope { enqueued_at: UnixMillis(self.number()?), ..<_>::default() };
        let destination = self.text()?;
        envelope.route.destination = if self.has(has::EXCHANGE) {
            Destination::Exchange(destination)
        } else {
            Destination::Queue(destination)
        };
        envelope.route.subject = self.text()?;
        envelope.name = self.part(has::NAME, Self::text)?;

        let properties = &mut envelope.properties;
        properties.message_id = self.part(has::MESSAGE_ID, Self::text)?;
        let json = self.has(has::JSON_CONTENT).then_some(Text::from_static(JSON));
        properties.content_type = self.part(has::CONTENT_TYPE, Self::text)?.or(json);
        properties.content_encoding = self.part(has::CONTENT_ENCODING, Self::text)?;
        properties.correlation_id = self.part(has::CORRELATION_ID, Self::text)?;
        properties.reply_to = self.part(has::REPLY_TO, Self::text)?;
        properties.timestamp = self.part(has::TIMESTAMP, Self::number)?;
        properties.expiration =
            self.part(has::EXPIRATION, Self::number)?.map(Duration::from_millis);
        properties.priority = self.part(has::PRIORITY, Self::number)?.map(|number| number as u8);
        let persistent = self.has(has::PERSISTENT).then_some(DeliveryMode::Persistent);
        let transient = self.has(has::TRANSIENT).then_some(DeliveryMode::Transient);
        properties.delivery_mode = persistent.or(transient);

        envelope.error_route = self.part(has::ERROR_ROUTE, |reader| {
            Ok(Box::new(ErrorRoute { exchange: reader.text()?, subject: reader.text()? }))
        })?;
        envelope.history = self.part(has::HISTORY, |reader| {
            super::History::from_json(&reader.bytes()?).map(Box::new).map_err(|e| e.to_string())
        })?;
        let columns = |reader: &mut Self| (0..reader.length()?).map(|_| reader.cell()).collect();
        envelope.columns = self.part(has::COLUMNS, columns)?.unwrap_or_default();
        envelope.headers = self.table(0)?;
        if self.length()? != self.rest.len() {
            return Err("there are bytes after its body".into());
        }
        envelope.body = self.rest;
        Ok(envelope)
    }

    fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    fn part<T>(&mut self, flag: u64, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<Option<T>> {
        self.has(flag).then(|| read(self)).transpose()
    }

    fn byte(&mut self) -> Read<u8> {
        self.rest.try_get_u8().map_err(|_| CUT_SHORT.into())
    }

    fn number(&mut self) -> Read<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err("a number is too long".into())
    }

    /// A count of bytes or of items, which cannot be more than the bytes that are left.
    fn length(&mut self) -> Read<usize> {
        let length = usize::try_from(self.number()?).ok();
        length.filter(|length| *length <= self.rest.len()).ok_or_else(|| CUT_SHORT.into())
    }

    fn bytes(&mut self) -> Read<Bytes> {
        let length = self.length()?;
        Ok(self.rest.split_to(length))
    }

    fn text(&mut self) -> Read<Text> {
        let length = self.length()?;
        let text = str::from_utf8(&self.rest[..length]).map(Text::from);
        self.rest.advance(length);
        text.map_err(|_| "some of its text is not UTF-8".into())
    }

    fn cell(&mut self) -> Read<Cell> {
        let name = self.text()?;
        postrider_syntax::name::check_column(&name)?;
        let kind = *ColumnKind::ALL
            .get(usize::from(self.byte()?))
            .ok_or("a column has an unknown type")?;
        Ok(Cell {
            column: ColumnSpec { name, kind, indexed: self.byte()? != 0 },
            value: self.value(0)?,
        })
    }

    fn table(&mut self, depth: usize) -> Read<Headers> {
        let count = self.length()?;
        // A damaged count must not reserve much.
        let mut entries = Vec::with_capacity(count.min(64));
        for _ in 0..count {
            entries.push((self.text()?, self.value(depth)?));
        }
        Ok(Headers::from_entries(entries))
    }

    fn value(&mut self, depth: usize) -> Read<Value> {
        if depth > limits::HEADER_DEPTH {
            return Err("a header is nested too deeply".into());
        }
        Ok(match self.byte()? {
            b's' => Value::Text(self.text()?),
            b'x' => Value::Bytes(self.bytes()?),
            b'b' => Value::Bool(self.number()? != 0),
            b'i' => Value::Integer(self.number()?.cast_signed()),
            b'f' => Value::Float(f64::from_bits(self.number()?)),
            b'd' => {
                let packed = self.number()?;
                Value::Decimal { digits: (packed >> 8) as u32, scale: packed as u8 }
            }
            b't' => Value::Timestamp(self.number()?),
            b'a' => Value::Array(
                (0..self.length()?).map(|_| self.value(depth + 1)).collect::<Read<_>>()?,
            ),
            b'm' => Value::Table(self.table(depth + 1)?),
            b'n' => Value::Null,
            tag => return Err(format!("a header has the unknown type {tag}")),
        })
    }
}
