//! The sizes past which input is refused.

use std::time::Duration;

pub use postrider_syntax::name::MAX_BYTES as NAME_BYTES;
pub use postrider_syntax::subject::MAX_BYTES as SUBJECT_BYTES;

/// The largest body, unless the bus is given another limit.
pub const BODY_BYTES: usize = 8 << 20;

/// The most that the headers of one message may hold in all.
pub const HEADER_BYTES: usize = 64 << 10;

/// How deeply arrays and tables may nest in a header.
pub const HEADER_DEPTH: usize = 32;

/// The longest text property, such as a message id.
pub const PROPERTY_BYTES: usize = 255;

/// The longest text in a column.
pub const COLUMN_BYTES: usize = 255;

/// The longest delay.
pub const DELAY: Duration = Duration::from_secs(366 * 24 * 3600);

/// The longest expiration, which is RabbitMQ's.
pub const EXPIRATION: Duration = Duration::from_secs(3650 * 24 * 3600);

/// Stored error text is cut to this length.
pub const ERROR_TEXT_BYTES: usize = 4 << 10;

/// Cuts error text to [`ERROR_TEXT_BYTES`], ending it with `…` if anything was left out.
#[doc(hidden)]
pub fn fit_error_text(mut text: String) -> String {
    if text.len() > ERROR_TEXT_BYTES {
        text.truncate(text.floor_char_boundary(ERROR_TEXT_BYTES - '…'.len_utf8()));
        text.push('…');
        text.shrink_to_fit();
    }
    text
}
