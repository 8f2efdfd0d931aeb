//! Inserts rows with a binary COPY, which has nothing to parse or to plan.

use jiff::civil::{Date, DateTime, Time, date};
use postrider_core::{BoxError, ColumnKind, Error, ErrorKind, Result, Uuid, Value};
use sqlx::PgConnection;

use super::convert;
use crate::dialect::Connection;
use crate::query::{Argument, Tables};
use crate::rows::{Insertion, Placed};

/// The signature, no flags and no extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const EPOCH: Date = date(2000, 1, 1);

/// The table's ids rise by this much, which leaves those in between to whoever drew one.
const ID_STEP: usize = 4096;

const SEND_BYTES: usize = 64 << 10;

pub async fn insert(
    tables: &Tables,
    connection: &mut PgConnection,
    insertion: Insertion<'_>,
) -> Result<()> {
    let indexed: Vec<_> = insertion.columns.iter().filter(|column| column.indexed).collect();
    if indexed.is_empty() {
        let rows = insertion.rows.iter().map(|row| (None, row)).collect();
        return copy(tables, connection, &insertion, rows).await;
    }
    // A filter's cost is in the pages that it touches, so rows with equal values are stored side by
    // side. Their ids keep the order in which they are delivered.
    for rows in insertion.rows.chunks(ID_STEP) {
        let (first, others) = rows.split_at(1);
        let mut statement = insertion.statement(tables, first);
        statement.text(" RETURNING _id");
        let ids = connection.number(statement).await? + 1..;
        let mut others: Vec<_> = ids.map(Some).zip(others).collect();
        others.sort_by_cached_key(|(_, row)| {
            let values = indexed.iter().map(|column| row.message.value(column).describe());
            (row.queue, values.collect::<Vec<_>>())
        });
        copy(tables, connection, &insertion, others).await?;
    }
    Ok(())
}

/// Either each of the rows has an id, or none has.
async fn copy<'a>(
    tables: &Tables,
    connection: &mut PgConnection,
    insertion: &Insertion<'a>,
    rows: Vec<(Option<i64>, &'a Placed<'a>)>,
) -> Result<()> {
    let Some(&(id, first)) = rows.first() else { return Ok(()) };
    let width = insertion.values(first).count() + id.iter().len();
    let mut statement = tables.query("COPY {$messages} (", &[]);
    insertion.names(statement.text(id.map_or("", |_| "_id, ")));
    statement.text(") FROM STDIN (FORMAT binary)");

    let mut sink = connection.copy_in_raw(&statement.sql).await.map_err(convert)?;
    let mut buffer = HEADER.to_vec();
    for (id, row) in rows {
        if buffer.len() >= SEND_BYTES {
            sink.send(&buffer[..]).await.map_err(convert)?;
            buffer.clear();
        }
        buffer.extend((width as u16).to_be_bytes());
        let mut values = id.map(Argument::Integer).into_iter().chain(insertion.values(row));
        values.try_for_each(|value| write(&mut buffer, value)).map_err(|cause| {
            Error::new(ErrorKind::Refused, format!("a column cannot hold its value: {cause}"))
        })?;
    }
    sink.send(buffer).await.map_err(convert)?;
    sink.finish().await.map(drop).map_err(convert)
}

fn write(buffer: &mut Vec<u8>, value: Argument) -> Result<(), BoxError> {
    let mut field = |bytes: &[u8]| {
        buffer.extend((bytes.len() as u32).to_be_bytes());
        buffer.extend_from_slice(bytes);
    };
    let micros = |span: jiff::SignedDuration| (span.as_micros() as i64).to_be_bytes();
    match value {
        Argument::Integer(number) | Argument::Cell(_, &Value::Integer(number)) => {
            field(&number.to_be_bytes())
        }
        Argument::Text(text) => field(text.as_bytes()),
        Argument::Bytes(bytes) => field(bytes),
        Argument::Cell(_, Value::Float(number)) => field(&number.to_be_bytes()),
        Argument::Cell(_, Value::Bool(yes)) => field(&[(*yes).into()]),
        Argument::Cell(kind, Value::Text(text)) => match kind {
            ColumnKind::Uuid => field(text.parse::<Uuid>()?.as_bytes()),
            ColumnKind::Date => {
                field(&text.parse::<Date>()?.since(EPOCH)?.get_days().to_be_bytes())
            }
            ColumnKind::Time => field(&micros(text.parse::<Time>()?.duration_since(Time::MIN))),
            ColumnKind::Timestamp => {
                field(&micros(text.parse::<DateTime>()?.duration_since(EPOCH.into())))
            }
            _ => field(text.as_bytes()),
        },
        Argument::Cell(..) | Argument::NoBytes | Argument::Ids(_) | Argument::Keys(_) => {
            buffer.extend((-1_i32).to_be_bytes())
        }
    }
    Ok(())
}
