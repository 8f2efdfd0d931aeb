//! Writes the `Message` impl. The work is done by functions in core, which this only calls.

use postrider_syntax::subject::HOLE;
use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{GenericParam, Generics, Ident, parse_quote};

use super::convention::{self, Convention};
use super::field::{Binding, Conversion, Field};
use super::model::Model;
use super::patterns::{request, uniqueness};
use super::shadow;
use super::template::{Part, Template};

pub fn implementation(model: &Model) -> TokenStream {
    let Model { root, input, .. } = model;
    let ident = &input.ident;
    let generics = bounded(model);
    let (parameters, arguments, conditions) = generics.split_for_impl();
    let shadows = (!model.own_serde).then(|| shadow::structs(model, &generics));
    let serializer =
        if model.own_serde { quote!(__p::serde::Serialize) } else { quote!(__Written) };
    let (description, name, routing) = (description(model), name(model), routing(model));
    let writes = model.fields.iter().map(|field| write_field(model, field));
    let headers = model.fields.iter().filter(|f| matches!(f.binding, Binding::Header(..))).count();
    let reserve = (headers > 4).then(|| quote!(__envelope.headers.reserve(#headers);));
    let decode = decode(model);
    let (hashed_body, fingerprinter) = uniqueness(model);
    let request = request(model, &generics);
    let formats = [
        (quote!(content_type), &model.content_type),
        (quote!(content_encoding), &model.content_encoding),
    ];
    let formats = formats.into_iter().filter_map(|(property, text)| {
        let text = text.as_ref()?;
        Some(
            quote!(__envelope.properties.#property.get_or_insert(#root::Text::from_static(#text));),
        )
    });
    let is_wrapped = matches!(model.convention, Some(Convention::RabbitEx(_)));
    let wrap = is_wrapped.then(|| quote!(.and_then(|()| #root::rabbitex::wrap(__envelope))));
    let reply_check = convention::reply_check(model);
    let (column_writes, column_specs) = super::columns::in_message_impl(model);
    quote! {
        #[allow(dead_code, non_snake_case, clippy::all, clippy::pedantic)]
        const _: () = {
            use #root::__private as __p;
            use ::core::option::Option as __Option;
            use ::core::result::Result as __Result;

            #shadows
            #reply_check

            #[automatically_derived]
            impl #parameters __p::SerializeBody for #ident #arguments #conditions {
                fn serialize_body<__S: __p::serde::Serializer>(
                    &self,
                    __serializer: __S,
                ) -> __Result<__S::Ok, __S::Error> {
                    #serializer::serialize(self, __serializer)
                }

                #hashed_body
            }

            #request

            #[automatically_derived]
            impl #parameters #root::Message for #ident #arguments #conditions {
                const DESCRIPTION: #root::__private::Description = #description;

                fn name() -> #root::Text {
                    #name
                }

                #routing
                #column_specs
                #fingerprinter

                fn encode_with(
                    &self,
                    __envelope: &mut #root::Envelope,
                    __codecs: &#root::__private::Codecs,
                ) -> #root::Result<()> {
                    #reserve
                    #(#writes)*
                    #column_writes
                    #(#formats)*
                    __p::write_body(__envelope, __codecs, self) #wrap
                }

                fn decode_with(
                    __envelope: &#root::Envelope,
                    __codecs: &#root::__private::Codecs,
                ) -> __Result<Self, #root::DecodeError> {
                    #decode
                }
            }
        };
    }
}

/// An impl for a type with mistakes, so that its uses add no errors of their own.
pub fn stand_in(model: &Model) -> TokenStream {
    let Model { root, input, .. } = model;
    let ident = &input.ident;
    let mut generics = input.generics.clone();
    generics
        .make_where_clause()
        .predicates
        .push(parse_quote!(Self: ::core::marker::Send + 'static));
    let (parameters, arguments, conditions) = generics.split_for_impl();
    let request = request(model, &generics);
    quote! {
        #request

        #[automatically_derived]
        impl #parameters #root::Message for #ident #arguments #conditions {
            const DESCRIPTION: #root::__private::Description = #root::__private::Description {
                route: #root::__private::DefaultRoute::Open,
                ..#root::__private::Description::DEFAULT
            };

            fn name() -> #root::Text {
                ::core::unreachable!()
            }

            fn encode_with(&self, _: &mut #root::Envelope, _: &#root::__private::Codecs) -> #root::Result<()> {
                ::core::unreachable!()
            }

            fn decode_with(
                _: &#root::Envelope,
                _: &#root::__private::Codecs,
            ) -> ::core::result::Result<Self, #root::DecodeError> {
                ::core::unreachable!()
            }
        }
    }
}

/// The type's generics, with what its parameters need in order to travel.
fn bounded(model: &Model) -> Generics {
    let root = &model.root;
    let serde = quote!(__p::serde::Serialize + __p::serde::de::DeserializeOwned);
    let mut generics = model.input.generics.clone();
    let conditions = &mut generics.make_where_clause().predicates;
    for parameter in model.input.generics.type_params().map(|parameter| &parameter.ident) {
        conditions.push(parse_quote!(#parameter: ::core::marker::Send + 'static));
        for field in model.fields.iter().filter(|f| mentions(f.ty.to_token_stream(), parameter)) {
            let ty = field.ty;
            let own_way = ["skip", "with"].iter().any(|name| field.serde.find(name).is_some());
            match &field.binding {
                Binding::Body if model.own_serde || own_way || field.is_spelled("PhantomData") => {}
                Binding::Body => conditions.push(parse_quote!(#parameter: #serde)),
                Binding::Header(_, Conversion::HeaderValue) => {
                    conditions.push(parse_quote!(#ty: #root::HeaderValue));
                }
                Binding::Header(..) => {}
                Binding::Property(name) => {
                    conditions.push(parse_quote!(#ty: __p::property::Fits<__p::property::#name>));
                }
            }
        }
    }
    if model.own_serde && !model.input.generics.params.is_empty() {
        conditions.push(parse_quote!(Self: #serde));
    }
    generics
}

fn mentions(tokens: TokenStream, parameter: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == *parameter,
        TokenTree::Group(group) => mentions(group.stream(), parameter),
        _ => false,
    })
}

fn description(model: &Model) -> TokenStream {
    let Model { root, aliases, .. } = model;
    let fixed = |template: &Template| match &template.literal {
        literal if template.is_fixed() => quote!(__Option::Some(#literal)),
        _ => quote!(__Option::None),
    };
    let route = match (model.queue.as_ref().map(fixed), model.exchange.as_ref().map(fixed)) {
        (Some(queue), _) => quote!(Queue(#queue)),
        (_, Some(exchange)) => quote!(Exchange(#exchange)),
        _ => quote!(OwnQueue),
    };
    let subject = model.subject.as_ref().map(|subject| subject.filled(&HOLE.to_string()));
    let subject = subject.unwrap_or_default();
    let (allow_unrouted, unique) = (model.allow_unrouted.is_some(), model.unique.is_some());
    let (is_request, convention) = (model.reply.is_some(), convention::description(model));
    let is_priority =
        |f: &Field| matches!(&f.binding, Binding::Property(name) if name == "Priority");
    let prioritized = model.fields.iter().any(is_priority);
    quote! {
        #root::__private::Description {
            aliases: &[#(#aliases),*],
            route: #root::__private::DefaultRoute::#route,
            subject: #subject,
            allow_unrouted: #allow_unrouted,
            prioritized: #prioritized,
            unique: #unique,
            is_request: #is_request,
            convention: #convention,
        }
    }
}

fn name(model: &Model) -> TokenStream {
    let Model { root, name, input, .. } = model;
    if input.generics.params.is_empty() {
        return quote!(#root::Text::from_static(#name));
    }
    let labels = input.generics.params.iter().map(|parameter| match parameter {
        GenericParam::Type(syn::TypeParam { ident, .. }) => quote!(__p::type_label::<#ident>()),
        GenericParam::Const(syn::ConstParam { ident, .. }) => quote!(::std::format!("{}", #ident)),
        GenericParam::Lifetime(_) => TokenStream::new(),
    });
    quote!(__p::generic_name(#name, &[#(#labels),*]))
}

/// The methods that fill placeholders. Without any, the trait's own read the description.
fn routing(model: &Model) -> TokenStream {
    let root = &model.root;
    let destinations = [(&model.queue, quote!(Queue)), (&model.exchange, quote!(Exchange))];
    let destination = destinations.into_iter().filter_map(|(template, variant)| {
        let push = |_: &str, value| quote!(__p::push_placeholder(&mut __text, #value));
        let text = fill(model, template.as_ref()?, push)?;
        Some(quote! {
            fn destination(&self) -> #root::Destination {
                #root::Destination::#variant(#text)
            }
        })
    });
    let subject = model.subject.iter().filter_map(|template| {
        let push = |field: &str, value| quote!(__p::push_word(&mut __text, #field, #value)?);
        let text = fill(model, template, push)?;
        Some(quote! {
            fn subject(&self) -> #root::Result<#root::Text> {
                __Result::Ok(#text)
            }
        })
    });
    destination.chain(subject).collect()
}

fn fill(
    model: &Model,
    template: &Template,
    push: impl Fn(&str, TokenStream) -> TokenStream,
) -> Option<TokenStream> {
    let steps = template.parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(quote!(__text.push_str(#text))),
        Part::Field(name) => {
            let member = &model.field(name)?.member;
            let this = Ident::new("self", proc_macro2::Span::call_site());
            Some(push(name, quote_spanned!(template.literal.span()=> &#this.#member)))
        }
    });
    (!template.is_fixed()).then(|| {
        quote!({
            let mut __text = ::std::string::String::with_capacity(48);
            #(#steps;)*
            __text.into()
        })
    })
}

/// `<ty as of_trait>::method`, spanning the field's type. Errors at one span are shown once, so a
/// field of the wrong type is reported once, however many methods are named.
fn method(ty: &syn::Type, of_trait: &TokenStream, method: &str) -> TokenStream {
    let spans: Vec<_> = ty.to_token_stream().into_iter().map(|token| token.span()).collect();
    let [first, last] =
        [spans.first(), spans.last()].map(|span| span.copied().unwrap_or(ty.span()));
    let method = Ident::new(method, last);
    quote_spanned!(first=> <#ty as #of_trait>::#method)
}

/// .NET has text of its own for most types.
fn header_function(model: &Model, ty: &syn::Type, name: &str) -> TokenStream {
    match convention::module(model).filter(|_| model.is_easynetq()) {
        Some(module) => {
            let name = Ident::new(name, ty.span());
            quote_spanned!(ty.span()=> #module::#name::<#ty>)
        }
        None => method(ty, &quote!(__p::HeaderValue), name),
    }
}

/// The property's type, and the trait of the fields that fit it.
fn property(name: &Ident) -> (TokenStream, TokenStream) {
    (quote!(__p::property::#name), quote!(__p::property::Fits<__p::property::#name>))
}

fn write_field(model: &Model, field: &Field) -> TokenStream {
    let Field { member, ty, .. } = field;
    let value = quote!(&self.#member);
    match &field.binding {
        Binding::Body => TokenStream::new(),
        Binding::Property(name) => {
            let (property, fits) = property(name);
            let write = method(ty, &fits, "write");
            quote!(__p::write_property::<#property, _>(__envelope, #value, #write)?;)
        }
        Binding::Header(name, conversion) => {
            let custom = |to_text: TokenStream| {
                if field.is_spelled("Option") {
                    quote!(__Result::Ok((#value).as_ref().map(|__value| #to_text(__value))))
                } else {
                    quote!(__Result::Ok(__Option::Some(#to_text(#value))))
                }
            };
            let text = match conversion {
                Conversion::HeaderValue => {
                    let write = header_function(model, ty, "to_header");
                    quote!(__p::apply(#value, #write))
                }
                Conversion::Text => custom(quote_spanned!(ty.span()=> __p::display)),
                Conversion::With(module) => custom(quote!(#module::to_header)),
            };
            quote!(__p::write_header(__envelope, #name, #text)?;)
        }
    }
}

fn read_field(model: &Model, field: &Field) -> TokenStream {
    let Field { member, ty, .. } = field;
    let default = field.default.as_ref().map(|function| quote!(|| __Option::Some(#function())));
    match &field.binding {
        Binding::Body => quote!(__body.#member),
        Binding::Property(name) => {
            let (property, fits) = property(name);
            let missing = default.unwrap_or_else(|| method(ty, &fits, "when_missing"));
            let read = method(ty, &fits, "read");
            quote!(__p::read_property::<#property, _>(__envelope, #read, #missing)?)
        }
        Binding::Header(name, conversion) => {
            let custom = |read: TokenStream| {
                if field.is_spelled("Option") {
                    let absent = quote!(|| __Option::Some(__Option::None));
                    (quote!(|__value| #read.map(__Option::Some)), absent)
                } else {
                    (quote!(|__value| #read), quote!(|| __Option::None))
                }
            };
            let (convert, missing) = match conversion {
                Conversion::HeaderValue => (
                    header_function(model, ty, "from_header"),
                    method(ty, &quote!(__p::HeaderValue), "when_missing"),
                ),
                Conversion::Text => {
                    let parse = quote_spanned!(ty.span()=> __p::parse);
                    custom(quote!(#parse(__value)))
                }
                Conversion::With(module) => {
                    custom(quote!(__p::parse_with(__value, #module::from_header)))
                }
            };
            let missing = default.unwrap_or(missing);
            let module = convention::module(model).filter(|_| model.is_easynetq());
            let check = module.map(|module| quote!(#module::check_header(__envelope, #name)?;));
            quote!({ #check __p::read_header::<#ty>(__envelope, #name, #convert, #missing)? })
        }
    }
}

fn decode(model: &Model) -> TokenStream {
    let (_, arguments, _) = model.input.generics.split_for_impl();
    let (body, finish) = if model.own_serde {
        let members = model.bound_fields().map(|field| &field.member);
        let values = model.bound_fields().map(|field| read_field(model, field));
        let finish = quote! {
            #[allow(unused_mut)]
            let mut __message = __body;
            #(__message.#members = #values;)*
            __Result::Ok(__message)
        };
        (quote!(Self), finish)
    } else {
        let members = model.fields.iter().map(|field| &field.member);
        let values = model.fields.iter().map(|field| read_field(model, field));
        (quote!(__Read #arguments), quote!(__Result::Ok(Self { #(#members: #values),* })))
    };
    let is_empty = !model.own_serde && model.body_fields().next().is_none() && !model.is_tuple();
    let read = match convention::module(model) {
        _ if is_empty => quote!(__p::read_empty_body),
        Some(module) => {
            return quote!(#module::decode(__envelope, __codecs, |__body: #body| { #finish }));
        }
        None => quote!(__p::read_body),
    };
    quote! {
        let __body: #body = #read(__envelope, __codecs)?;
        #finish
    }
}
