//! The rules and limits that a message must keep to leave.

use postrider_core::transport::Outgoing;
use postrider_core::{Destination, Envelope, Error, ErrorKind, Result, limits};
use postrider_syntax::{name, subject};

use super::Cargo;
use crate::{Bus, outbox};

pub(super) fn check(outgoing: &Outgoing, cargo: Cargo, bus: &Bus) -> Result<()> {
    // A caller's address is not one that a user could choose.
    if cargo == Cargo::Messages {
        check_way(outgoing).map_err(Error::invalid)?;
    }
    check_contents(&outgoing.envelope, bus)?;
    at_most("the delay", outgoing.delay, limits::DELAY, " (one year)")?;
    check_support(outgoing, bus)
}

pub(crate) fn check_contents(envelope: &Envelope, bus: &Bus) -> Result<()> {
    check_names(envelope).map_err(Error::invalid)?;
    check_sizes(envelope, bus.setup.codecs.max_body_bytes)
}

fn check_way(outgoing: &Outgoing) -> Result<(), String> {
    match &outgoing.way().destination {
        Destination::Queue(queue) => name::check_queue(queue),
        Destination::Exchange(exchange) => name::check_exchange(exchange),
    }
}

fn check_names(envelope: &Envelope) -> Result<(), String> {
    subject::check("subject", &envelope.route.subject)?;
    if let Some(message) = &envelope.name {
        name::check_label("message", message)?;
    }
    if let Some(route) = &envelope.error_route {
        name::check_exchange(&route.exchange)?;
        subject::check("error subject", &route.subject)?;
    }
    // A dead letter of the outbox still has this header when it is sent again.
    let mut headers = envelope.headers.iter().filter(|(header, _)| *header != outbox::HEADER);
    headers.try_for_each(|(header, _)| name::check_header(header))
}

fn check_sizes(envelope: &Envelope, max_body_bytes: usize) -> Result<()> {
    let Envelope { body, headers, properties, .. } = envelope;
    at_most("the body", body.len(), max_body_bytes, " bytes")?;
    let depth = headers.iter().map(|(_, value)| value.depth()).max().unwrap_or(0);
    at_most("the nesting of a header", depth, limits::HEADER_DEPTH, " levels")?;
    at_most("the size of the headers", headers.size(), limits::HEADER_BYTES, " bytes")?;
    for (property, text) in [
        ("the message id", &properties.message_id),
        ("the correlation id", &properties.correlation_id),
        ("the reply address", &properties.reply_to),
        ("the content type", &properties.content_type),
        ("the content encoding", &properties.content_encoding),
    ] {
        let text = text.as_deref().unwrap_or_default();
        at_most(property, text.len(), limits::PROPERTY_BYTES, " bytes")?;
        if text.contains('\0') {
            return Err(Error::invalid(format!("{property} holds a NUL character")));
        }
    }
    let expiration = properties.expiration.unwrap_or_default();
    at_most("the expiration", expiration, limits::EXPIRATION, " (ten years)")
}

fn at_most<T: PartialOrd + std::fmt::Debug>(
    what: &str,
    size: T,
    limit: T,
    unit: &str,
) -> Result<()> {
    if size > limit {
        let cause = format!("{what} is too large: {size:?}, and the limit is {limit:?}{unit}");
        return Err(Error::new(ErrorKind::TooLarge, cause));
    }
    Ok(())
}

fn check_support(outgoing: &Outgoing, bus: &Bus) -> Result<()> {
    let (can, envelope) = (&bus.shared.capabilities, &outgoing.envelope);
    can.require("unique messages", outgoing.unique.is_some(), can.unique)?;
    let to_exchange = matches!(envelope.route.destination, Destination::Exchange(_));
    can.require("exchanges", to_exchange || envelope.error_route.is_some(), can.exchanges)?;
    can.require("priorities", envelope.rank() > 0, can.priorities)
}
