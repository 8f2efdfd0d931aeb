//! `#[handler]`.
//!
//! The function is left as it is. Beside it goes a registration under the function's own type,
//! where `auto_subscribe` finds it, and where `Consumer::handle` looks up its options.

mod options;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{FnArg, ItemFn, Signature, Type};

use self::options::Options;
use crate::mistakes::Mistakes;

pub fn expand(arguments: TokenStream, function: &ItemFn) -> TokenStream {
    let mistakes = Mistakes::default();
    let options = Options::read(arguments, &mistakes);
    let message = message_type(&function.sig, &mistakes);
    let extra = match (mistakes.into_errors(), message) {
        (None, Some(message)) => registration(function, message, &options),
        (errors, _) => errors.unwrap_or_default(),
    };
    quote!(#function #extra)
}

fn message_type<'a>(signature: &'a Signature, mistakes: &Mistakes) -> Option<&'a Type> {
    if signature.asyncness.is_none() {
        mistakes.at(signature.fn_token, "a handler is an `async fn`");
    }
    if !signature.generics.params.is_empty() {
        mistakes.at(&signature.generics, "a handler cannot be generic; it handles one type");
    }
    let (tokens, advice) = match signature.inputs.first() {
        Some(FnArg::Typed(first)) if matches!(*first.ty, Type::Reference(_)) => {
            (first.ty.to_token_stream(), "a handler takes its message by value; remove the `&`")
        }
        Some(FnArg::Typed(first)) if is_generic(&first.ty, "State") => {
            (first.ty.to_token_stream(), "a handler takes its message first, and `State` after it")
        }
        Some(FnArg::Typed(first)) => return Some(&first.ty),
        Some(FnArg::Receiver(receiver)) => {
            (receiver.to_token_stream(), "a handler is a free function; share data through `State`")
        }
        None => (signature.ident.to_token_stream(), "a handler's first argument is its message"),
    };
    mistakes.at(tokens, advice);
    None
}

/// A message may well be called `State` or `Batch`, but hardly with a parameter.
fn is_generic(ty: &Type, name: &str) -> bool {
    let Type::Path(ty) = ty else { return false };
    ty.path.segments.last().is_some_and(|last| last.ident == name && !last.arguments.is_empty())
}

fn registration(function: &ItemFn, message: &Type, options: &Options) -> TokenStream {
    let Options { root, .. } = options;
    let ident = &function.sig.ident;
    let conditions = function.attrs.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    let name = options.name.as_ref().map_or_else(|| ident.unraw().to_string(), |n| n.value());
    let worker = match &options.worker {
        Some(worker) => quote!(::core::option::Option::Some(#worker)),
        None => quote!(::core::option::Option::None),
    };
    let settings = options.builder_calls();
    let shown = message.to_token_stream().to_string().replace(' ', "");
    let message = &match is_generic(message, "Batch") {
        true => {
            syn::parse_quote_spanned!(message.span()=> <#message as #root::__private::Input>::Message)
        }
        false => message.clone(),
    };
    let pattern_checks = pattern_checks(message, &shown, options);
    let consumer = quote_spanned!(message.span()=> #root::Consumer::<#message>::new());
    let annotated = quote_spanned! {ident.span()=>
        const __HANDLER: #root::__private::Annotated<#message> = #root::__private::Annotated::handler(&#ident);
        const _: () = ::core::assert!(!__HANDLER.lacks_reply, "{}", #root::__private::LACKS_REPLY);
    };
    let arguments = function.sig.inputs.iter().skip(1).filter_map(|argument| match argument {
        FnArg::Typed(syn::PatType { ty, .. }) => {
            Some(quote!(#root::__private::is_argument::<#ty>();))
        }
        FnArg::Receiver(_) => None,
    });
    quote! {
        #(#conditions)*
        const _: () = {
            #(#arguments)*
            #annotated
            #pattern_checks
            #root::__private::inventory::submit! {
                #root::__private::Registration {
                    function: || ::core::any::Any::type_id(&#ident),
                    path: ::core::concat!(::core::module_path!(), "::", #name),
                    worker: #worker,
                    consumer: || (__HANDLER.add)(#consumer #settings, #name, &#ident).into_spec(),
                }
            }
        };
    }
}

/// Only the compiler knows the message's subject, so these checks are left for it to evaluate.
fn pattern_checks(message: &Type, shown: &str, options: &Options) -> TokenStream {
    if options.unchecked || options.exchange.is_some() {
        return TokenStream::new();
    }
    let root = &options.root;
    let checks = options.patterns.iter().map(|pattern| {
        let no_exchange = format!(
            "`{shown}` goes to no exchange, so it has no subject; add `exchange = \"..\"` to the \
             message or to the handler"
        );
        let no_match = format!(
            "the pattern {:?} can never match the subject of `{shown}`: `*` is one word, and `#` any \
             number; if publishers override the subject, add `unchecked`",
            pattern.value()
        );
        quote_spanned! {pattern.span()=>
            const _: () = {
                let description = <#message as #root::Message>::DESCRIPTION;
                if !description.is_open() {
                    ::core::assert!(description.has_exchange(), "{}", #no_exchange);
                    let possible = #root::__private::can_match(#pattern, description.subject);
                    // Another framework's publishers give each message its subject.
                    let is_theirs = description.convention.is_some() && description.subject.is_empty();
                    ::core::assert!(possible || is_theirs, "{}", #no_match);
                }
            };
        }
    });
    checks.collect()
}
