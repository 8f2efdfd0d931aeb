use postrider_core::{Error, ErrorKind};

pub const ACCESS_REFUSED: u16 = 403;
pub const NOT_FOUND: u16 = 404;
pub const PRECONDITION_FAILED: u16 = 406;
pub const NOT_ALLOWED: u16 = 530;
const CONTENT_TOO_LARGE: u16 = 311;
const RESOURCE_LOCKED: u16 = 405;

/// The reply code with which the broker closed the channel or the connection, if it did.
pub fn reply_code(error: &lapin::Error) -> Option<u16> {
    match error.kind() {
        lapin::ErrorKind::ProtocolError(refusal) => Some(refusal.get_id()),
        _ => None,
    }
}

pub fn convert(error: lapin::Error) -> Error {
    let kind = match reply_code(&error) {
        Some(ACCESS_REFUSED | NOT_ALLOWED) => ErrorKind::Denied,
        Some(PRECONDITION_FAILED | RESOURCE_LOCKED | CONTENT_TOO_LARGE) => ErrorKind::Refused,
        _ => ErrorKind::Unavailable,
    };
    match error.kind() {
        lapin::ErrorKind::ProtocolError(refusal) => {
            Error::new(kind, format!("RabbitMQ: {}", refusal.get_message()))
        }
        _ => Error::new(kind, format!("the connection to RabbitMQ failed: {error}")),
    }
}
