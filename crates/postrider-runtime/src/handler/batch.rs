use std::fmt::{self, Display};
use std::ops::Deref;

use postrider_core::Message;

use super::{Delivery, IntoOutcome, Outcome, Verdict};

/// Several messages for one run of a handler: as many as the consumer's
/// [`batch_size`](crate::Consumer::batch_size), or what has arrived within its
/// [`batch_wait`](crate::Consumer::batch_wait). A worker passes no empty one.
///
/// It derefs to a slice of the messages, and iterates over them. Their order is fixed, since
/// answers and deliveries go by it.
pub struct Batch<M> {
    pub(super) messages: Vec<M>,
    pub(super) deliveries: Vec<Delivery>,
}

impl<M> Batch<M> {
    /// The delivery of each message, in the same order.
    pub fn deliveries(&self) -> &[Delivery] {
        &self.deliveries
    }

    /// Each message with its delivery.
    pub fn with_deliveries(self) -> impl ExactSizeIterator<Item = (M, Delivery)> {
        self.messages.into_iter().zip(self.deliveries)
    }
}

/// For unit tests: each message is on its [first attempt](Delivery::for_test).
impl<M> FromIterator<M> for Batch<M> {
    fn from_iter<I: IntoIterator<Item = M>>(messages: I) -> Self {
        let messages: Vec<_> = messages.into_iter().collect();
        Self { deliveries: messages.iter().map(|_| Delivery::for_test()).collect(), messages }
    }
}

impl<M> Deref for Batch<M> {
    type Target = [M];

    fn deref(&self) -> &[M] {
        &self.messages
    }
}

impl<M> IntoIterator for Batch<M> {
    type Item = M;
    type IntoIter = std::vec::IntoIter<M>;

    fn into_iter(self) -> Self::IntoIter {
        self.messages.into_iter()
    }
}

impl<'a, M> IntoIterator for &'a Batch<M> {
    type Item = &'a M;
    type IntoIter = std::slice::Iter<'a, M>;

    fn into_iter(self) -> Self::IntoIter {
        self.messages.iter()
    }
}

impl<M: fmt::Debug> fmt::Debug for Batch<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.messages.fmt(f)
    }
}

/// The message type of a handler's first argument, for `#[handler]`.
pub trait Input {
    /// That type.
    type Message;
}

impl<M: Message> Input for M {
    type Message = M;
}

impl<M> Input for Batch<M> {
    type Message = M;
}

/// What a batch handler may return. For the whole batch: `()` or an [`Outcome`]. For each message,
/// in order: a `Vec` of what a handler of one may return. Or a `Result` of any of these.
#[diagnostic::on_unimplemented(
    message = "a batch handler cannot return `{Self}`",
    note = "return `()`, `Outcome`, a `Vec` with an answer for each message, or a `Result` of these"
)]
pub trait IntoOutcomes {
    #[doc(hidden)]
    fn into_verdicts(self, deliveries: &[Delivery]) -> Vec<Verdict>;
}

impl IntoOutcomes for () {
    fn into_verdicts(self, deliveries: &[Delivery]) -> Vec<Verdict> {
        vec![Verdict::Done; deliveries.len()]
    }
}

impl IntoOutcomes for Outcome {
    fn into_verdicts(self, deliveries: &[Delivery]) -> Vec<Verdict> {
        vec![self; deliveries.len()].into_verdicts(deliveries)
    }
}

impl<T: IntoOutcome> IntoOutcomes for Vec<T> {
    fn into_verdicts(self, deliveries: &[Delivery]) -> Vec<Verdict> {
        // Which answer is whose is not known, so none may ack anything.
        if self.len() != deliveries.len() {
            let error = format!(
                "the handler gave {} answers for {} messages",
                self.len(),
                deliveries.len()
            );
            return Err::<(), _>(error).into_verdicts(deliveries);
        }
        self.into_iter()
            .zip(deliveries)
            .map(|(answer, delivery)| answer.into_verdict(delivery))
            .collect()
    }
}

impl<T: IntoOutcomes, E: Display + 'static> IntoOutcomes for Result<T, E> {
    fn into_verdicts(self, deliveries: &[Delivery]) -> Vec<Verdict> {
        match self {
            Ok(answers) => answers.into_verdicts(deliveries),
            Err(error) => {
                deliveries.iter().map(|delivery| Verdict::of_error(&error, delivery)).collect()
            }
        }
    }
}

#[diagnostic::do_not_recommend]
impl IntoOutcomes for super::outcome::Never {
    fn into_verdicts(self, _: &[Delivery]) -> Vec<Verdict> {
        self
    }
}
