//! Postrider's macros. Use them through the `postrider` crate.

mod arguments;
mod handler;
mod header_value;
mod message;
mod mistakes;
mod serde_attributes;

use proc_macro::TokenStream;
use syn::parse_macro_input;

/// Implements `Message`. Fields with no attribute are the body, as JSON.
///
/// | Attribute | On | Meaning |
/// |---|---|---|
/// | `#[message(name = "..", alias = "..")]` | The type | The name that it travels under, and an old one that is accepted too |
/// | `#[message(queue = "..")]` | The type | Its queue. The default is named after the message. |
/// | `#[message(exchange = "..", subject = "a.{field}")]` | The type | Its exchange, and its subject there |
/// | `#[message(allow_unrouted)]` | The type | Matching no binding is no error. |
/// | `#[message(unique)]` | The type | It is skipped while an equal one waits; `ignore_hash` leaves a field out of that. |
/// | `#[message(reply = Type)]` | The type | It is a request. |
/// | `#[message(content_type = "..", content_encoding = "..")]` | The type | Its codec and encoding |
/// | `#[message(serde)]` | The type | The body goes through the type's own serde impls. |
/// | `#[message(easynetq = "Ns.Class, Assembly")]`, `#[message(rabbitex)]` | The type | It follows that framework. |
/// | `#[header("name")]` | A field | It is a header. It takes `text`, `with = module` and `default`. |
/// | `#[property(Priority)]` | A field | It is that broker property. |
/// | `#[column]`, `#[column(index)]` | A field | SQL consumers can filter on it too. |
#[proc_macro_derive(Message, attributes(message, header, property, column, serde))]
pub fn derive_message(input: TokenStream) -> TokenStream {
    message::derive(&parse_macro_input!(input)).into()
}

/// Implements `HeaderValue` for an enum of unit variants, which are written by name.
#[proc_macro_derive(HeaderValue, attributes(header))]
pub fn derive_header_value(input: TokenStream) -> TokenStream {
    header_value::derive(&parse_macro_input!(input)).into()
}

/// Makes an `async fn` a handler that workers can find, with its options.
///
/// It takes its message or a `Batch` of them, then any of `State<T>`, `Delivery` and `Transaction`.
///
/// | Option | Meaning |
/// |---|---|
/// | `queue`, `exchange`, `subject`, `unchecked` | What it reads and binds. The default follows the message's route. |
/// | `concurrency = 16`, `timeout = "2m"`, `rate_limit = "100/s"` | How many run, for how long, and how often |
/// | `retry = policy`, `filter = function` | The queue's `Retry`, and which messages it takes |
/// | `batch_size = 100`, `batch_wait = "1s"` | When a batch runs |
/// | `on_complete = function`, `on_timeout = function` | Hooks |
/// | `worker = ".."`, `name = ".."` | The only worker that takes it, and its name in logs |
#[proc_macro_attribute]
pub fn handler(arguments: TokenStream, function: TokenStream) -> TokenStream {
    handler::expand(arguments.into(), &parse_macro_input!(function)).into()
}
