//! How a message is laid out in its row.
//!
//! What `_position` holds depends on `_state`, so that one index serves every query:
//!
//! | `_state` | | `_position` |
//! |---|---|---|
//! | 2 | ready | `_rank`: 9 less the priority, or 100 in the suspect lane |
//! | 3 | delayed | when it is due |
//! | 4 | running | its lease |
//! | 5 | dead | when it died |

use std::collections::BTreeMap;
use std::time::Duration;

use postrider_core::transport::Lane;
use postrider_core::{Cell, Envelope, Result, Value};

use crate::dialect::{Connection, Dialect};
use crate::query::Argument;
use crate::store::{Store, millis};

const READY: i64 = 2;
const DELAYED: i64 = 3;
const DEAD: i64 = 5;

/// One statement takes no further row once it has this many bytes or parameters. MySQL's packets
/// are limited, and so are everyone's parameters.
const MAX_BYTES: usize = 4 << 20;
const MAX_PARAMETERS: usize = 6144;

/// The range of `_rank` in a lane. The lowest is delivered first.
pub fn ranks(lane: Lane) -> [i64; 2] {
    match lane {
        Lane::Main => [0, Envelope::TOP_RANK.into()],
        Lane::Suspect => [100, 100],
    }
}

/// A message that is ready to be written to a row.
pub struct Stored {
    rank: i64,
    /// How long until it is ready. `None` for a dead letter.
    delay: Option<Duration>,
    envelope: Vec<u8>,
    pub cells: Vec<Cell>,
}

impl Stored {
    pub fn new(envelope: &Envelope, delay: Option<Duration>) -> Self {
        let rank = (Envelope::TOP_RANK - envelope.rank()).into();
        Self { rank, delay, envelope: envelope.to_bytes(), cells: envelope.columns.clone() }
    }

    fn place(&self, now: i64) -> [i64; 2] {
        match self.delay {
            Some(Duration::ZERO) => [READY, self.rank],
            // The clock is rounded, so one more millisecond keeps a message from being early.
            Some(delay) => [DELAYED, now.saturating_add(millis(delay)).saturating_add(1)],
            None => [DEAD, now],
        }
    }
}

/// Inserts each message into its queue, in order. Their columns must exist.
pub async fn insert<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
    mut rows: &[(&str, &Stored)],
) -> Result<()> {
    let needs_time = rows.iter().any(|(_, message)| message.delay != Some(Duration::ZERO));
    let now =
        if needs_time { connection.number(store.query("SELECT {now}", &[])).await? } else { 0 };
    let mut columns = BTreeMap::new();
    for cell in rows.iter().flat_map(|(_, message)| &message.cells) {
        columns.insert(&*cell.column.name, cell.column.kind);
    }
    while !rows.is_empty() {
        let mut bytes = 0;
        let mut count = 0;
        while count < rows.len()
            && bytes < MAX_BYTES
            && count * (6 + columns.len()) < MAX_PARAMETERS
        {
            bytes += rows[count].1.envelope.len();
            count += 1;
        }
        // Few different sizes keep the prepared statements few.
        let (these, later) = rows.split_at(if count > 64 { count / 64 * 64 } else { count });
        let mut query = store.query(
            "INSERT INTO {$messages} (_queue, _state, _position, _rank, _size, _envelope",
            &[],
        );
        for name in columns.keys() {
            query.text(", ").name(name);
        }
        query.text(") VALUES ").each(",", these, |query, (queue, message)| {
            let [state, position] = message.place(now);
            query.text("(").bind(Argument::Text(queue));
            for number in [state, position, message.rank, message.envelope.len() as i64] {
                query.text(",").bind(Argument::Integer(number));
            }
            query.text(",").bind(Argument::Bytes(&message.envelope));
            for (name, kind) in &columns {
                let cell = message.cells.iter().find(|cell| cell.column.name == *name);
                query
                    .text(",")
                    .bind(Argument::Cell(*kind, cell.map_or(&Value::Null, |cell| &cell.value)));
            }
            query.text(")");
        });
        connection.execute(query).await?;
        rows = later;
    }
    Ok(())
}
