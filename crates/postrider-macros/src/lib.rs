//! Postrider's macros. Use them through the `postrider` crate.

mod arguments;
mod handler;
mod header_value;
mod message;
mod mistakes;
mod serde_attributes;

use proc_macro::TokenStream;
use syn::parse_macro_input;

/// Implements `Message`, binding fields to the body, headers, properties and the route and columns.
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
#[proc_macro_attribute]
pub fn handler(arguments: TokenStream, function: TokenStream) -> TokenStream {
    handler::expand(arguments.into(), &parse_macro_input!(function)).into()
}
