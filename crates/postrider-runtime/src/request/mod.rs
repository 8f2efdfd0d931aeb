//! Requests and replies.
//!
//! A request has its caller's address in `ReplyTo`. A reply has the request's correlation id, and
//! its message id in a header, since a correlation id of the user's own may be many requests'.

mod callers;
mod pending;

use std::time::Duration;

use postrider_core::{Convention, Envelope, Message, RawMessage};

pub(crate) use self::callers::Callers;
pub use self::pending::PendingReply;
use crate::publish::Cargo;
use crate::{Bus, Publish};

const IN_REPLY_TO: &str = "in-reply-to";

/// The name of a reply whose body is the text of an error.
const FAILURE: &str = "postrider.failure";

/// How long a reply waits for a caller that gave its request no expiration.
const KEEP_REPLY_FOR: Duration = Duration::from_secs(60);

/// The other framework that a request's type follows, if any.
pub(crate) type Foreign = Option<&'static dyn Convention>;

/// Whether the address is that of a waiting caller, and so no user's queue.
pub(crate) fn is_callers(address: &str, foreign: Foreign) -> bool {
    address.starts_with(callers::PREFIX) || address.starts_with("amq.") || foreign.is_some()
}

/// The publish that answers a request, if that says where to.
pub(crate) fn reply<R: Message>(
    bus: &Bus,
    request: &Envelope,
    foreign: Foreign,
    reply: &R,
) -> Option<Publish> {
    let address = request.properties.reply_to.as_deref().filter(|address| !address.is_empty())?;
    let id = request.message_id();
    let mut publish = bus
        .publish(reply)
        .to_queue(address)
        .header(IN_REPLY_TO, foreign.is_none().then(|| id.to_owned()));
    publish = publish
        .allow_duplicate()
        .correlation_id(request.properties.correlation_id.as_deref().unwrap_or(id));
    if is_callers(address, foreign) {
        let patience = request.properties.expiration.unwrap_or(KEEP_REPLY_FOR);
        publish = publish.expiration(patience).timeout(patience.min(bus.publish_timeout));
        publish.cargo = Cargo::Replies;
    }
    Some(publish)
}

/// The publish that tells a waiting caller that its request has failed for good.
pub(crate) fn refusal(
    bus: &Bus,
    request: &Envelope,
    foreign: Foreign,
    error: &str,
) -> Option<Publish> {
    let fault = foreign.and_then(|convention| convention.fault(error));
    reply(
        &bus.without_middleware(),
        request,
        foreign,
        &fault.unwrap_or_else(|| RawMessage::text(error).named(FAILURE)),
    )
}

/// The error in a reply, if that is a refusal.
fn error_in(reply: &Envelope, foreign: Foreign) -> Option<String> {
    let ours = || {
        (reply.name.as_deref() == Some(FAILURE))
            .then(|| String::from_utf8_lossy(&reply.body).into())
    };
    foreign.and_then(|convention| convention.error_in(reply)).or_else(ours)
}
