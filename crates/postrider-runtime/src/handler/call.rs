use std::fmt::Display;
use std::time::Duration;

use futures_util::future::BoxFuture;
use postrider_core::{BoxError, ErrorKind, Text};

use super::{Completion, Delivery, Verdict};
use crate::Publish;

/// One run of a handler or a hook: what its arguments come from, and what is left to do when it
/// has returned.
pub struct Call {
    /// Its message's delivery. For a batch, the first message's.
    pub delivery: Delivery,
    /// The handler's name, if it takes a transaction.
    pub handler: Option<Text>,
    /// What runs if the handler succeeds, and is dropped if it does not.
    pub commit: Option<BoxFuture<'static, Result<(), BoxError>>>,
    pub(crate) completion: Option<Completion>,
    pub(crate) reply: Option<Box<Publish>>,
}

impl Call {
    pub(crate) fn new(delivery: Delivery) -> Self {
        Self { delivery, handler: None, commit: None, completion: None, reply: None }
    }

    /// A failure that is retried as the policy says for `error`.
    pub fn fail(&self, error: impl Display + 'static) -> Verdict {
        Verdict::of_error(&error, &self.delivery)
    }

    /// For a run that cannot start through no fault of its message, and so spends no attempt.
    pub fn defer(&self, error: &dyn Display) -> Verdict {
        let (queue, id) = (self.delivery.queue(), self.delivery.message_id());
        tracing::warn!(queue, id, %error, "cannot begin a handler's transaction; trying again");
        Verdict::Deferred(Duration::from_secs(1))
    }

    /// Commits, and then replies.
    pub(crate) async fn finish(mut self, verdict: Verdict) -> Verdict {
        if !matches!(verdict, Verdict::Done) {
            return verdict;
        }
        if let Some(commit) = self.commit.take()
            && let Err(error) = commit.await
        {
            return self.fail(error);
        }
        let Some(reply) = self.reply.take() else { return verdict };
        match reply.await {
            Ok(_) => verdict,
            // The work is done, and its caller will have given up.
            Err(error) if error.kind() == ErrorKind::Unavailable && self.delivery.has_caller() => {
                let (queue, id) = (self.delivery.queue(), self.delivery.message_id());
                tracing::warn!(queue, id, %error, "cannot send a reply");
                verdict
            }
            Err(error) => self.fail(error.context("cannot send the reply")),
        }
    }
}
