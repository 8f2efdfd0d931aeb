//! All that is printed goes through here, so that no message can steer a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use postrider::UnixMillis;
use serde::Serialize;

/// Control characters, and those that turn the direction of what follows.
fn steers(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    text.split_inclusive(steers).fold(String::with_capacity(text.len()), |mut safe, piece| {
        let plain = piece.trim_end_matches(steers);
        safe.push_str(plain);
        safe.extend(piece[plain.len()..].chars().map(&escape));
        safe
    })
}

pub fn plain(text: &str) -> String {
    escaped(text, |letter| letter.escape_default().collect())
}

/// JSON on one line. It escapes more than it must.
pub fn to_json(value: &impl Serialize) -> Result<String> {
    Ok(escaped(&serde_json::to_string(value)?, |letter| format!("\\u{:04x}", u32::from(letter))))
}

pub fn json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", to_json(value)?)?)
}

pub fn lines(lines: impl IntoIterator<Item: Display>) -> Result<()> {
    let mut out = io::stdout().lock();
    Ok(lines.into_iter().try_for_each(|line| writeln!(out, "{}", plain(&line.to_string())))?)
}

/// Text that must reach a file or a pipe exactly as it is.
pub fn content(text: &str) -> Result<()> {
    if io::stdout().is_terminal() {
        lines(text.lines())
    } else {
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}

/// For people, beside the results. If nobody reads it, there is nobody to tell.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", plain(&text.to_string()));
}

/// A heading that starts with `>` is that of a column of numbers.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(headings.map(|heading| heading.trim_start_matches('>')));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    lines(table.trim_fmt().lines())
}

pub fn count(count: Option<u64>) -> String {
    count.map_or("unknown".into(), |count| count.to_string())
}

pub fn several(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn age(since: UnixMillis) -> String {
    match UnixMillis::now().since(since).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn time(UnixMillis(millis): UnixMillis) -> String {
    let time = i64::try_from(millis)
        .ok()
        .and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
    time.map_or_else(|| millis.to_string(), |time| format!("{time:.0}"))
}

pub fn cut(text: &str, letters: usize) -> String {
    match text.char_indices().nth(letters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
