//! The hidden structs through which serde sees only a message's body.
//!
//! One mirrors the message for `serde(remote)`, and serialises it in place. The other owns the body
//! fields, and is deserialised and then moved into the message.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Generics, Member};

use super::field::{Binding, Field};
use super::model::Model;

/// `__Written`, `__Read` and perhaps `__Hashed`, with `generics` that hold the serde bounds already.
pub fn structs(model: &Model, generics: &Generics) -> TokenStream {
    let Model { root, input, .. } = model;
    let ident = &input.ident;
    let serde = quote!(#root::__private::serde);
    let serde_path = serde.to_string();
    let remote = ident.to_string();
    let rename = model.serde.find("rename").is_none().then(|| quote!(rename = #remote,));
    let expected = format!("struct {ident}");
    let expecting = model.serde.find("expecting").is_none().then(|| quote!(expecting = #expected,));
    let pascal_case = (model.is_easynetq() && model.serde.find("rename_all").is_none())
        .then(|| quote!(rename_all = "PascalCase",));
    let theirs = model.serde.except(&["crate", "bound", "default"]);
    let common =
        quote!(crate = #serde_path, bound = "", #rename #expecting #pascal_case #(#theirs,)*);

    let (parameters, arguments, conditions) = generics.split_for_impl();
    let mirror = |name: TokenStream, keeps: fn(&Field) -> bool| {
        let fields = model.fields.iter().map(|field| match field.binding {
            Binding::Body if keeps(field) => declare(model, field, field.serde.except(&["bound"])),
            _ => declare(model, field, [quote!(skip)]),
        });
        let fields = body(model, generics, fields.collect());
        quote! {
            #[derive(#serde::Serialize)]
            #[serde(remote = #remote, #common)]
            struct #name #parameters #fields
        }
    };
    let written = mirror(quote!(__Written), |_| true);
    let hashed = model
        .ignores_fields()
        .then(|| mirror(quote!(__Hashed), |field| field.ignore_hash.is_none()));

    let read =
        model.body_fields().map(|field| declare(model, field, field.serde.except(&["bound"])));
    let mut read: Vec<_> = read.collect();
    // A type parameter that only a header uses would otherwise be unused.
    let needs_marker = !generics.params.is_empty() && model.bound_fields().next().is_some();
    let marker = needs_marker.then(|| quote!(__message: ::core::marker::PhantomData));
    read.extend(marker.iter().map(|marker| quote!(#[serde(skip)] #marker<#ident #arguments>)));
    let read = body(model, generics, read);

    let default_function = model.serde.default_function();
    let use_default = default_function.is_some().then(|| quote!(default = "__default"));
    let default = default_function.map(|function| {
        let members = model.body_fields().map(|field| &field.member);
        let function = replace_self(function.to_token_stream(), &quote!(<#ident #arguments>));
        quote! {
            fn __default #parameters () -> __Read #arguments #conditions {
                let whole: #ident #arguments = #function();
                __Read { #(#members: whole.#members,)* #marker }
            }
        }
    });
    quote! {
        #written
        #hashed

        #[derive(#serde::Deserialize)]
        #[serde(#common #use_default)]
        struct __Read #parameters #read

        #default
    }
}

fn body(model: &Model, generics: &Generics, fields: Vec<TokenStream>) -> TokenStream {
    let conditions = &generics.where_clause;
    if model.is_tuple() {
        quote!((#(#fields),*) #conditions;)
    } else {
        quote!(#conditions { #(#fields),* })
    }
}

fn declare(
    model: &Model,
    field: &Field,
    attributes: impl IntoIterator<Item: ToTokens>,
) -> TokenStream {
    let name = match &field.member {
        Member::Named(name) => Some(quote!(#name:)),
        Member::Unnamed(_) => None,
    };
    let (ident, (_, arguments, _)) = (&model.input.ident, model.input.generics.split_for_impl());
    let ty = replace_self(field.ty.to_token_stream(), &quote!(#ident #arguments));
    let attributes = attributes
        .into_iter()
        .map(|item| replace_self(item.to_token_stream(), &quote!(#ident #arguments)));
    quote!(#(#[serde(#attributes)])* #name #ty)
}

/// Inside a shadow, `Self` would mean the shadow.
fn replace_self(tokens: TokenStream, message: &TokenStream) -> TokenStream {
    let replaced = tokens.into_iter().map(|token| match token {
        TokenTree::Ident(ident) if ident == "Self" => message.clone(),
        TokenTree::Group(group) => {
            let mut inner = Group::new(group.delimiter(), replace_self(group.stream(), message));
            inner.set_span(group.span());
            inner.into_token_stream()
        }
        // serde has its paths in strings.
        TokenTree::Literal(literal) => match syn::Lit::new(literal.clone()) {
            syn::Lit::Str(path) if path.value().starts_with("Self::") => {
                let replaced = path.value().replacen("Self", &format!("<{message}>"), 1);
                syn::LitStr::new(&replaced, path.span()).into_token_stream()
            }
            _ => literal.into_token_stream(),
        },
        other => other.into_token_stream(),
    });
    replaced.collect()
}
