use std::sync::Arc;

use parking_lot::Mutex;
use postrider_core::Envelope;
use postrider_core::transport::Action;
use tokio::sync::Notify;

/// All that has passed through a [recording](crate::MemoryTransport::recording) broker, in order.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Journal {
    /// The messages whose publish succeeded and was not skipped, and the replies.
    pub published: Vec<Envelope>,
    /// A message for each attempt that failed and was to be repeated.
    pub retried: Vec<Envelope>,
    /// The dead letters of all queues.
    pub dead: Vec<Envelope>,
}

#[derive(Default)]
pub struct Recorder {
    pub journal: Mutex<Journal>,
    /// Rung when a message is settled.
    pub progress: Notify,
}

pub type Recording = Option<Arc<Recorder>>;

impl Recorder {
    pub fn note_settled(&self, received: &Envelope, action: &Action) {
        match action {
            Action::Retry(envelope, _) if envelope.attempts() > received.attempts() => {
                self.journal.lock().retried.push(Envelope::clone(envelope));
            }
            Action::DeadLetter(envelope) => {
                self.journal.lock().dead.push(Envelope::clone(envelope))
            }
            _ => {}
        }
        self.progress.notify_waiters();
    }
}
