use std::any::TypeId;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use postrider_core::{DecodeError, Message, Request};

use super::{Argument, Batch, Call, Delivery, IntoOutcome, IntoOutcomes, IntoReply, Need, Verdict};
use crate::guard::Mishap;

/// An async function or closure that handles messages of the type `M`.
///
/// It takes the message, then up to eight [`Argument`]s, and returns an [`IntoOutcome`] or, for a
/// request, an [`IntoReply`]. Or it takes a [`Batch`], and returns an [`IntoOutcomes`].
#[diagnostic::on_unimplemented(
    message = "this is not a handler",
    label = "not a handler",
    note = "a handler is async, and takes its message or a `Batch` first, then any of `postrider::State<T>`, `Delivery` and `postrider::sql::Transaction`",
    note = "it returns `()`, `Outcome`, or a `Result` of either whose error is `Display`; for a request, the reply in place of `()`",
    note = "its future must be `Send`, and what a closure captures must be `Clone + Send + Sync`"
)]
pub trait Handler<M, Arguments>: Clone + Send + Sync + 'static {
    /// Whether it neither replies nor says with an `Outcome` that it means not to.
    #[doc(hidden)]
    const IS_SILENT: bool;
    #[doc(hidden)]
    fn into_callable(self) -> Callable;
}

/// The compiler's words for a handler that would leave its callers waiting.
pub const LACKS_REPLY: &str = "this message is a request, so its handler takes one at a time and returns \
    the type in `reply = ..`; a handler that only watches returns an `Outcome`";

/// One run of a handler. None of the user's code runs before it is polled.
pub(crate) type Run<T = Verdict> = BoxFuture<'static, T>;

/// Why some messages could not be decoded, by their place; and a run on the others, if there are any.
pub(crate) type BatchRun = (Vec<(usize, DecodeError)>, Option<Run<Vec<Verdict>>>);

/// A handler or a hook with its types erased.
#[derive(Clone)]
pub struct Callable {
    /// The function's type, if that tells which function it is. A closure's does not, if it has
    /// captured anything.
    pub(crate) function: Option<TypeId>,
    pub(crate) needs: Vec<Need>,
    pub(crate) replies: bool,
    entry: Arc<Entry>,
}

type PrepareOne = dyn Fn(Call) -> Result<Run, DecodeError> + Send + Sync;
type PrepareBatch = dyn Fn(&[Delivery]) -> BatchRun + Send + Sync;

enum Entry {
    One(Box<PrepareOne>),
    Batch(Box<PrepareBatch>),
}

/// Marks the arguments of a batch handler.
pub enum Batched {}

/// Marks those of a handler that replies.
pub enum Replying {}

macro_rules! handlers {
    () => { handlers!(@one); };
    ($first:ident $($rest:ident)*) => {
        handlers!(@one $first $($rest)*);
        handlers!($($rest)*);
    };
    (@single [$($marker:ty,)?] $bound:path, $output:path, $is_silent:expr, $replies:expr, $conclude:expr, $($argument:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<F, Fut, M, $($argument),*> Handler<M, ($($marker,)? $($argument,)*)> for F
        where
            F: FnOnce(M, $($argument),*) -> Fut + Clone + Send + Sync + 'static,
            Fut: Future<Output: $output> + Send + 'static,
            M: $bound,
            $($argument: Argument,)*
        {
            const IS_SILENT: bool = $is_silent;

            fn into_callable(self) -> Callable {
                let prepare = move |mut call: Call| {
                    let (message, handler) = (decode::<M>(&call.delivery)?, self.clone());
                    let run: Run = Box::pin(async move {
                        let running = handler(message, $(
                            match $argument::get(&mut call).await {
                                Ok(argument) => argument,
                                Err(verdict) => return verdict,
                            }
                        ),*);
                        let verdict = $conclude(running.await, &mut call);
                        if call.commit.is_none() && call.reply.is_none() {
                            return verdict;
                        }
                        Box::pin(call.finish(verdict)).await
                    });
                    Ok(run)
                };
                Callable::new::<F>(&[$($argument::needs()),*], $replies, Entry::One(Box::new(prepare)))
            }
        }
    };
    (@one $($argument:ident)*) => {
        handlers!(@single [] Message, IntoOutcome, Fut::Output::IS_SILENT, false, conclude, $($argument)*);
        handlers!(@single [Replying,] Request, IntoReply<M::Reply>, false, true, reply::<M::Reply>, $($argument)*);

        #[diagnostic::do_not_recommend]
        impl<F, Fut, M, $($argument),*> Handler<M, (Batched, $($argument,)*)> for F
        where
            F: FnOnce(Batch<M>, $($argument),*) -> Fut + Clone + Send + Sync + 'static,
            Fut: Future<Output: IntoOutcomes> + Send + 'static,
            M: Message,
            $($argument: Argument,)*
        {
            const IS_SILENT: bool = true;

            fn into_callable(self) -> Callable {
                let prepare = move |deliveries: &[Delivery]| {
                    let (batch, undecodable) = decode_all::<M>(deliveries);
                    let (deliveries, handler) = (batch.deliveries.clone(), self.clone());
                    let run = deliveries.first().cloned().map(Call::new).map(|mut _call| -> Run<_> {
                        Box::pin(async move {
                            let running = handler(batch, $(
                                match $argument::get(&mut _call).await {
                                    Ok(argument) => argument,
                                    Err(verdict) => return vec![verdict; deliveries.len()],
                                }
                            ),*);
                            running.await.into_verdicts(&deliveries)
                        })
                    });
                    (undecodable, run)
                };
                Callable::new::<F>(&[$($argument::needs()),*], false, Entry::Batch(Box::new(prepare)))
            }
        }
    };
}

handlers!(A1 A2 A3 A4 A5 A6 A7 A8);

fn conclude(returned: impl IntoOutcome, call: &mut Call) -> Verdict {
    returned.into_verdict(&call.delivery)
}

fn reply<R: Message>(returned: impl IntoReply<R>, call: &mut Call) -> Verdict {
    let replying = returned.into_reply(&call.delivery).map(|reply| call.delivery.reply(&reply));
    replying.map(|publish| call.reply = publish.map(Box::new)).err().unwrap_or(Verdict::Done)
}

/// Decoding runs the user's `Deserialize` and `FromStr`, which may panic.
fn decode<M: Message>(delivery: &Delivery) -> Result<M, DecodeError> {
    catch_unwind(AssertUnwindSafe(|| delivery.decode()))
        .unwrap_or_else(|panic| Err(DecodeError::new(format!("decoding {}", Mishap::from(panic)))))
}

fn decode_all<M: Message>(deliveries: &[Delivery]) -> (Batch<M>, Vec<(usize, DecodeError)>) {
    let room = deliveries.len();
    let mut batch =
        Batch { messages: Vec::with_capacity(room), deliveries: Vec::with_capacity(room) };
    let mut undecodable = Vec::new();
    for (place, delivery) in deliveries.iter().enumerate() {
        match decode(delivery) {
            Ok(message) => {
                batch.messages.push(message);
                batch.deliveries.push(delivery.clone());
            }
            Err(error) => undecodable.push((place, error)),
        }
    }
    (batch, undecodable)
}

impl Callable {
    fn new<F: 'static>(needs: &[Vec<Need>], replies: bool, entry: Entry) -> Self {
        let function = (size_of::<F>() == 0).then(TypeId::of::<F>);
        Self { function, needs: needs.concat(), replies, entry: Arc::new(entry) }
    }

    pub(crate) fn is_batch(&self) -> bool {
        matches!(*self.entry, Entry::Batch(_))
    }

    pub(crate) fn takes_transaction(&self) -> bool {
        self.needs.iter().any(|need| matches!(need, Need::Transaction))
    }

    /// Decodes a copy of the message for one run. A worker's plan keeps batch handlers from here.
    pub(crate) fn prepare(&self, call: Call) -> Result<Run, DecodeError> {
        match &*self.entry {
            Entry::One(prepare) => prepare(call),
            Entry::Batch(_) => Err(DecodeError::new("its handler takes only batches")),
        }
    }

    pub(crate) fn prepare_batch(&self, deliveries: &[Delivery]) -> BatchRun {
        let refuse = |place| (place, DecodeError::new("its handler takes no batches"));
        match &*self.entry {
            Entry::Batch(prepare) => prepare(deliveries),
            Entry::One(_) => ((0..deliveries.len()).map(refuse).collect(), None),
        }
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.entry, &other.entry)
            || (self.function.is_some() && self.function == other.function)
    }
}
