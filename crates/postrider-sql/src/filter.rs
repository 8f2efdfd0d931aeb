//! Filters as SQL.

use std::collections::HashMap;

use postrider_core::transport::{Condition, Piece};
use postrider_core::{Cell, ColumnKind, ColumnSpec, Text};

use crate::query::{Argument, Query};

/// The columns that a condition names.
pub fn columns(condition: &Condition) -> Vec<ColumnSpec> {
    let named = condition.parts().into_iter().filter_map(|part| match part {
        Condition::Compare(_, Cell { column, .. })
        | Condition::In(column, _)
        | Condition::IsNull(column) => Some(column),
        _ => None,
    });
    named.cloned().collect()
}

/// Whether all that the condition picks has one value in a column with an index.
pub fn pins_index(condition: &Condition, known: &HashMap<Text, (ColumnKind, bool)>) -> bool {
    match condition {
        Condition::Compare(how, cell) => {
            how.sql == "=" && known.get(&cell.column.name).is_some_and(|(_, indexed)| *indexed)
        }
        Condition::And(all) => all.iter().any(|part| pins_index(part, known)),
        _ => false,
    }
}

/// A comparison with a null is unknown in SQL, which `AND` and `OR` treat as we treat false. Only a
/// negation has to tell the two apart.
pub fn write<'a>(query: &mut Query<'a>, condition: &'a Condition) {
    query.text("(");
    match condition {
        Condition::Always(true) => query.text("1 = 1"),
        Condition::Always(false) | Condition::Invalid(_) => query.text("1 = 0"),
        Condition::Compare(how, Cell { column, value }) => query
            .name(&column.name)
            .text(" ")
            .text(how.sql)
            .text(" ")
            .bind(Argument::Cell(column.kind, value)),
        Condition::In(column, values) => {
            let list = query.name(&column.name).text(" IN (");
            list.each(",", values, |query, value| {
                _ = query.bind(Argument::Cell(column.kind, value))
            })
            .text(")")
        }
        Condition::IsNull(column) => query.name(&column.name).text(" IS NULL"),
        Condition::And(all) => query.each(" AND ", all, write),
        Condition::Or(any) => query.each(" OR ", any, write),
        Condition::Not(inner) => {
            write(query, inner);
            query.text(" IS NOT TRUE")
        }
        Condition::Sql(pieces) => {
            let clause = query.each("", pieces, |query, piece| match piece {
                Piece::Text(sql) => _ = query.text(sql),
                Piece::Parameter(_, Some(Cell { column, value })) => {
                    _ = query.bind(Argument::Cell(column.kind, value))
                }
                Piece::Parameter(_, None) => _ = query.text("NULL"),
            });
            // It ends a comment that the clause may end in.
            clause.text("\n")
        }
    };
    query.text(")");
}
