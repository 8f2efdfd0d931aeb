//! Statements for a user's transaction, whose owner may cancel them at any moment.
//!
//! sqlx gets over a plain query that is dropped, but one that is dropped while it is being prepared
//! leaves the connection waiting for ever. So there, values are spelled out and nothing is prepared.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use postrider_core::Value;
use sqlx::{Connection, MySqlConnection};

use crate::query::{Argument, Query};

/// The statement with its values in it, if `connection` is a user's.
pub fn spell_out(connection: &MySqlConnection, query: &Query) -> Option<String> {
    // Only a user's transaction is known to sqlx. No filter runs in one, so each `?` is a parameter.
    connection.is_in_transaction().then(|| {
        let mut values = query.arguments.iter().map(literal);
        query
            .sql
            .split('?')
            .flat_map(|part| [part.into(), values.next().unwrap_or_default()])
            .collect()
    })
}

/// Base64 has no character that any `sql_mode` or character set could read as a quote.
fn literal(argument: &Argument) -> String {
    let bytes = |bytes: &[u8]| format!("FROM_BASE64('{}')", BASE64_STANDARD.encode(bytes));
    match *argument {
        Argument::Integer(number) | Argument::Cell(_, &Value::Integer(number)) => {
            number.to_string()
        }
        Argument::Cell(_, Value::Float(number)) => format!("{number:e}"),
        Argument::Cell(_, Value::Bool(yes)) => yes.to_string(),
        Argument::Cell(_, Value::Text(text)) => bytes(text.as_bytes()),
        Argument::Text(text) => bytes(text.as_bytes()),
        Argument::Bytes(value) => bytes(value),
        // Lists are spelled out already.
        Argument::Cell(..) | Argument::NoBytes | Argument::Ids(_) | Argument::Keys(_) => {
            "NULL".into()
        }
    }
}
