//! Any of .NET's text is refused, or is read as something that can be written and read again.
#![no_main]

use postrider_core::{HeaderValue, Value};

#[path = "../../crates/postrider-amqp/src/interop/easynetq/text.rs"]
mod text;

fn check<T: HeaderValue>(value: &Value) {
    let Ok(Some(written)) = text::from_header::<T>(value).and_then(|read| text::to_header(&read))
    else {
        return;
    };
    let again =
        text::from_header::<T>(&written.clone().into()).and_then(|read| text::to_header(&read));
    assert_eq!(again, Ok(Some(written)), "{} of {value:?}", std::any::type_name::<T>());
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let value = Value::from(input);
    check::<bool>(&value);
    check::<i64>(&value);
    check::<f64>(&value);
    check::<jiff::SignedDuration>(&value);
    check::<jiff::Timestamp>(&value);
    check::<jiff::civil::DateTime>(&value);
    check::<jiff::civil::Date>(&value);
    check::<chrono::DateTime<chrono::FixedOffset>>(&value);
    let _ = postrider_syntax::dotnet::identity(input);
});
