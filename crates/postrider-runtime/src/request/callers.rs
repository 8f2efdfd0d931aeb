//! The requests of one bus that wait for their replies, and the queue that they share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
pub(super) use postrider_core::transport::REPLY_PREFIX as PREFIX;
use postrider_core::transport::ReplyQueue;
use postrider_core::{Envelope, Error, ErrorKind, Result, Text};
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::IN_REPLY_TO;
use crate::Bus;
use crate::backoff::{Backoff, patiently};
use crate::publish::new_id;

/// A reply queue that no request has used for this long is closed.
const IDLE_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Callers(tokio::sync::Mutex<Option<Listener>>);

struct Listener {
    address: Text,
    waiting: Waiting,
    _task: AbortOnDropHandle<()>,
}

type Waiting = Arc<Mutex<Line>>;

#[derive(Default)]
struct Line {
    /// By the request's message id; or for another framework's, its correlation id.
    callers: HashMap<Text, oneshot::Sender<Envelope>>,
    was_used: bool,
    is_closed: bool,
}

/// One request's place among those that wait. Once it is dropped, its reply is too.
pub(super) struct Ticket {
    pub address: Text,
    pub reply: oneshot::Receiver<Envelope>,
    id: Text,
    waiting: Waiting,
}

impl Callers {
    pub(super) async fn enter(&self, bus: &Bus, id: Text) -> Result<Ticket> {
        let mut current = self.0.lock().await;
        loop {
            if bus.shared.closing.is_cancelled() {
                return Err(Error::closed());
            }
            if let Some(Listener { address, waiting, .. }) = &*current {
                let mut line = waiting.lock();
                if line.callers.contains_key(&id) {
                    return Err(Error::invalid(format!(
                        "a request with the id {id:?} is waiting already"
                    )));
                }
                if !line.is_closed {
                    let (sender, reply) = oneshot::channel();
                    line.callers.insert(id.clone(), sender);
                    line.was_used = true;
                    return Ok(Ticket {
                        address: address.clone(),
                        reply,
                        id,
                        waiting: waiting.clone(),
                    });
                }
            }
            *current = Some(Listener::open(bus).await?);
        }
    }
}

impl Listener {
    async fn open(bus: &Bus) -> Result<Self> {
        let opening = patiently(bus.publish_timeout, || async {
            let address = format!("{PREFIX}{}", new_id(bus.transport().now()));
            Ok((bus.transport().open_replies(&address).await?, address))
        });
        let (queue, address) = opening.await?;
        let (waiting, closing) = (Waiting::default(), bus.shared.closing.clone());
        let line = ClosesOnDrop(waiting.clone());
        let task = tokio::spawn(async move {
            tokio::select! {
                () = line.listen(queue) => {}
                () = line.close_when_idle() => {}
                () = closing.cancelled() => {}
            }
        });
        Ok(Self { address: address.into(), waiting, _task: AbortOnDropHandle::new(task) })
    }
}

/// However the listening ends, the callers hear of it.
struct ClosesOnDrop(Waiting);

impl ClosesOnDrop {
    async fn listen(&self, mut queue: Box<dyn ReplyQueue>) {
        let mut backoff = Backoff::default();
        loop {
            match queue.receive().await {
                Ok(replies) => {
                    backoff = Backoff::default();
                    replies.into_iter().for_each(|reply| self.pass_on(reply));
                }
                Err(error) if error.kind() == ErrorKind::LeaseLost => return,
                Err(error) => backoff.after(&error, PREFIX, "fetch replies").await,
            }
        }
    }

    /// Another client's reply has only the correlation id. One that nobody waits for is dropped.
    fn pass_on(&self, reply: Envelope) {
        let id = reply.headers.text(IN_REPLY_TO).or(reply.properties.correlation_id.as_deref());
        if let Some(caller) = id.and_then(|id| self.0.lock().callers.remove(id)) {
            let _ = caller.send(reply);
        }
    }

    async fn close_when_idle(&self) {
        loop {
            sleep(IDLE_FOR).await;
            let mut line = self.0.lock();
            line.is_closed = !std::mem::take(&mut line.was_used) && line.callers.is_empty();
            if line.is_closed {
                return;
            }
        }
    }
}

impl Drop for ClosesOnDrop {
    fn drop(&mut self) {
        *self.0.lock() = Line { is_closed: true, ..Line::default() };
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.reply.close();
        let callers = &mut self.waiting.lock().callers;
        // Once this one has its reply, the id is free for another.
        if callers.get(&self.id).is_some_and(oneshot::Sender::is_closed) {
            callers.remove(&self.id);
        }
    }
}
