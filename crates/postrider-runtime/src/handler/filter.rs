use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use postrider_core::Filter;
use postrider_core::transport::Condition;

/// A [`Filter`], or a closure that returns one. A closure is asked again before each fetch, and at
/// least every second while the consumer is idle.
#[diagnostic::on_unimplemented(
    message = "this is not a filter of `{M}`, nor a closure that returns one"
)]
pub trait IntoFilter<M> {
    #[doc(hidden)]
    fn into_source(self) -> FilterSource;
}

#[derive(Clone)]
pub enum FilterSource {
    Fixed(Condition),
    /// With the function's type, if that tells which function it is.
    Asked(Arc<dyn Fn() -> Condition + Send + Sync>, Option<TypeId>),
}

impl<M> IntoFilter<M> for Filter<M> {
    fn into_source(self) -> FilterSource {
        FilterSource::Fixed(self.into_condition())
    }
}

impl<M, F: Fn() -> Filter<M> + Send + Sync + 'static> IntoFilter<M> for F {
    fn into_source(self) -> FilterSource {
        FilterSource::Asked(
            Arc::new(move || self().into_condition()),
            (size_of::<F>() == 0).then(TypeId::of::<F>),
        )
    }
}

impl FilterSource {
    pub(crate) fn ask(&self) -> Condition {
        match self {
            Self::Fixed(condition) => condition.clone(),
            Self::Asked(ask, _) => ask(),
        }
    }
}

impl PartialEq for FilterSource {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Fixed(one), Self::Fixed(other)) => one == other,
            (Self::Asked(one, id), Self::Asked(other, same)) => {
                Arc::ptr_eq(one, other) || (id.is_some() && id == same)
            }
            _ => false,
        }
    }
}

impl fmt::Debug for FilterSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Fixed(_)) { "a filter" } else { "a closure" })
    }
}
