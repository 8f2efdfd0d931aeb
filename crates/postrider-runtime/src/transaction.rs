use std::any::Any;
use std::ops::DerefMut;

/// A transaction of sqlx, or a handler's `postrider::sql::Transaction`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transaction",
    note = "pass the transaction itself, as `&mut transaction` with no `*`"
)]
pub trait SqlTransaction {
    #[doc(hidden)]
    fn connection(&mut self) -> &mut (dyn Any + Send);
}

#[diagnostic::do_not_recommend]
impl<T: DerefMut<Target: Any + Send + Sized>> SqlTransaction for T {
    fn connection(&mut self) -> &mut (dyn Any + Send) {
        &mut **self
    }
}
