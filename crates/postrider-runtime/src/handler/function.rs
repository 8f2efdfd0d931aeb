use std::any::TypeId;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use postrider_core::{DecodeError, Message};

use super::{Argument, Completion, Delivery, IntoOutcome, Need, Verdict};

/// An async function or closure that handles messages of the type `M`.
///
/// It takes the message, then up to eight [`Argument`]s, and returns an [`IntoOutcome`].
#[diagnostic::on_unimplemented(
    message = "this is not a handler of `{M}`",
    label = "not a handler",
    note = "a handler is async, and takes its message first, then any of `State<T>` and `Delivery`",
    note = "it returns `()`, `Outcome`, or a `Result` of either whose error is `Display`",
    note = "its future must be `Send`, and what a closure captures must be `Clone + Send + Sync`"
)]
pub trait Handler<M, Arguments>: Clone + Send + Sync + 'static {
    #[doc(hidden)]
    fn needs() -> Vec<Need>;
    #[doc(hidden)]
    fn start(self, message: M, delivery: Delivery, completion: Option<Completion>) -> Run;
}

/// One run of a handler. None of the user's code runs before it is polled.
pub type Run = BoxFuture<'static, Verdict>;

macro_rules! handlers {
    () => { handlers!(@one); };
    ($first:ident $($rest:ident)*) => {
        handlers!(@one $first $($rest)*);
        handlers!($($rest)*);
    };
    (@one $($argument:ident)*) => {
        impl<F, Fut, M, $($argument),*> Handler<M, ($($argument,)*)> for F
        where
            F: FnOnce(M, $($argument),*) -> Fut + Clone + Send + Sync + 'static,
            Fut: Future<Output: IntoOutcome> + Send + 'static,
            M: Message,
            $($argument: Argument,)*
        {
            fn needs() -> Vec<Need> {
                let needs: &[Option<Need>] = &[$($argument::need()),*];
                needs.iter().flatten().copied().collect()
            }

            fn start(self, message: M, delivery: Delivery, _completion: Option<Completion>) -> Run {
                Box::pin(async move {
                    let running = self(message, $(
                        match $argument::get(&delivery, _completion.as_ref()) {
                            Some(argument) => argument,
                            None => return Verdict::failed("an argument is missing".into(), &(), &delivery),
                        }
                    ),*);
                    running.await.into_verdict(&delivery)
                })
            }
        }
    };
}

handlers!(A1 A2 A3 A4 A5 A6 A7 A8);

type Prepare = dyn Fn(&Delivery, Option<Completion>) -> Result<Run, DecodeError> + Send + Sync;

/// A handler or a hook with its types erased.
#[derive(Clone)]
pub(crate) struct Callable {
    /// The function's type, if that tells which function it is. A closure's does not, if it has
    /// captured anything.
    pub function: Option<TypeId>,
    pub needs: Vec<Need>,
    prepare: Arc<Prepare>,
}

impl Callable {
    pub fn new<M: Message, A, H: Handler<M, A>>(handler: H) -> Self {
        Self {
            function: (size_of::<H>() == 0).then(TypeId::of::<H>),
            needs: H::needs(),
            prepare: Arc::new(move |delivery, completion| {
                let message = M::decode(delivery.envelope())?;
                Ok(handler.clone().start(message, delivery.clone(), completion))
            }),
        }
    }

    /// Decodes a copy of the message for one run.
    pub fn prepare(
        &self,
        delivery: &Delivery,
        completion: Option<Completion>,
    ) -> Result<Run, DecodeError> {
        (self.prepare)(delivery, completion)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.prepare, &other.prepare)
            || (self.function.is_some() && self.function == other.function)
    }
}
