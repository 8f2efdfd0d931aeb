//! What `easynetq` and `rabbitex` change in a message.

use postrider_syntax::{dotnet, name, unknown};
use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Ident, LitStr};

use super::model::Model;
use super::template::Template;
use crate::arguments::Arguments;
use crate::mistakes::Mistakes;

pub enum Convention {
    EasyNetQ(Box<EasyNetQ>),
    RabbitEx(Ident),
}

pub struct EasyNetQ {
    name: LitStr,
    queue_prefix: Option<LitStr>,
    queue_type: Option<LitStr>,
    exchange_type: Option<LitStr>,
}

impl Convention {
    pub fn read(arguments: &mut Arguments, mistakes: &Mistakes) -> Option<Self> {
        let (name, rabbitex) = (arguments.string("easynetq"), arguments.flag("rabbitex"));
        let options =
            ["queue_prefix", "queue_type", "exchange_type"].map(|key| arguments.string(key));
        let Some(name) = name else {
            options
                .iter()
                .flatten()
                .for_each(|option| mistakes.at(option, "this option needs `easynetq`"));
            return rabbitex.map(Self::RabbitEx);
        };
        rabbitex.iter().for_each(|flag| {
            mistakes.at(flag, "a message follows `easynetq` or `rabbitex`, not both")
        });
        let [queue_prefix, queue_type, exchange_type] = options;
        Some(Self::EasyNetQ(Box::new(EasyNetQ { name, queue_prefix, queue_type, exchange_type })))
    }
}

/// Checks what goes with a convention, and fills in the name and the route that it implies.
pub fn apply(model: &mut Model, has_name: bool, mistakes: &Mistakes) {
    let Some(convention) = &model.convention else { return };
    for format in [&model.content_type, &model.content_encoding].into_iter().flatten() {
        mistakes.at(format, "the other side reads only plain JSON");
    }
    for flatten in model.fields.iter().filter_map(|field| field.serde.find("flatten")) {
        mistakes
            .at(flatten, "this would let misspelled keys pass as defaults; list the fields here");
    }
    let options = match convention {
        Convention::EasyNetQ(options) => options,
        Convention::RabbitEx(flag) => {
            if model.reply.is_some() {
                mistakes.at(flag, "RabbitEx has no requests");
            }
            return;
        }
    };
    let EasyNetQ { name, queue_prefix, queue_type, exchange_type } = &**options;
    if let Err(fault) = dotnet::check(&name.value()).and_then(|()| name::check_queue(&name.value()))
    {
        return mistakes.at(name, fault);
    }
    if has_name {
        mistakes.at(&model.name, "`easynetq` is the name already");
    }
    let is_spelled = ["rename_all", "into", "transparent"].map(|key| model.serde.find(key));
    if model.own_serde && !model.fields.is_empty() && is_spelled.iter().all(Option::is_none) {
        mistakes.at(
            name,
            "with `serde`, add `#[serde(rename_all = \"PascalCase\")]`: .NET ignores other keys",
        );
    }
    if !model.input.generics.params.is_empty() {
        mistakes.at(
            &model.input.generics,
            "each .NET type needs a struct of its own, also a generic one",
        );
    }
    for (option, what, known) in [
        (queue_type, "queue type", &["classic", "quorum"][..]),
        (exchange_type, "exchange type", &["topic", "direct", "fanout"]),
    ] {
        if let Some(option) = option.as_ref().filter(|option| !known.contains(&&*option.value())) {
            mistakes.at(option, unknown(what, &option.value(), known));
        }
    }
    queue_prefix
        .iter()
        .for_each(|prefix| mistakes.check(prefix, name::check_queue(&prefix.value())));
    let template = |text: &str| Some(Template::parse(LitStr::new(text, name.span()), mistakes));
    let for_subscribers = queue_prefix.iter().chain(exchange_type);
    if model.reply.is_some() {
        [&model.queue, &model.exchange, &model.subject]
            .into_iter()
            .flatten()
            .map(|template| &template.literal)
            .chain(for_subscribers)
            .for_each(|option| mistakes.at(option, "EasyNetQ routes a request by its type alone"));
        (model.queue, model.exchange, model.subject) =
            (None, template(postrider_syntax::dotnet::RPC_EXCHANGE), template(&name.value()));
    } else if model.queue.is_some() {
        for_subscribers.for_each(|option| {
            mistakes.at(option, "with `queue` it is sent straight there, and has no subscribers")
        });
    } else if model.exchange.is_none() {
        model.exchange = template(&name.value());
    }
    model.name = name.clone();
}

/// The module whose `read_body` decodes it.
pub fn module(model: &Model) -> Option<TokenStream> {
    let root = &model.root;
    Some(match model.convention.as_ref()? {
        Convention::EasyNetQ(options) => quote_spanned!(options.name.span()=> #root::easynetq),
        Convention::RabbitEx(flag) => quote_spanned!(flag.span()=> #root::rabbitex),
    })
}

/// The value for its `Description`.
pub fn description(model: &Model) -> TokenStream {
    let (root, module) = (&model.root, module(model));
    let EasyNetQ { name, queue_prefix, queue_type, exchange_type } = match &model.convention {
        None => return quote!(__Option::None),
        Some(Convention::RabbitEx(_)) => return quote!(__Option::Some(&#module::RabbitEx)),
        Some(Convention::EasyNetQ(options)) => &**options,
    };
    let optional = |value: Option<TokenStream>| {
        value.map_or(quote!(__Option::None), |value| quote!(__Option::Some(#value)))
    };
    let (queue_prefix, queue_type) = (
        queue_prefix.as_ref().unwrap_or(name),
        optional(queue_type.as_ref().map(|kind| quote!(#kind))),
    );
    let kind = format_ident!(
        "{}",
        match exchange_type.as_ref().map(LitStr::value).as_deref() {
            Some("fanout") => "Fanout",
            Some("direct") => "Direct",
            _ if model.reply.is_some() => "Direct",
            _ => "Topic",
        }
    );
    let reply =
        optional(model.reply.as_ref().map(|reply| quote!(<#reply as #root::Message>::name)));
    quote! {
        __Option::Some(&#module::EasyNetQ {
            name: #name,
            queue_prefix: #queue_prefix,
            queue_type: #queue_type,
            exchange_kind: #root::transport::ExchangeKind::#kind,
            reply: #reply,
        })
    }
}

/// A .NET caller ignores a reply whose type it does not know.
pub fn reply_check(model: &Model) -> Option<TokenStream> {
    let (root, reply) = (&model.root, model.reply.as_ref().filter(|_| model.is_easynetq())?);
    Some(quote_spanned! {reply.span()=>
        const _: () = ::core::assert!(
            <#reply as #root::Message>::DESCRIPTION.convention.is_some(),
            "the reply to an EasyNetQ request needs `easynetq` too",
        );
    })
}
