//! What `reply` and `unique` add to a message's impls.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::Generics;
use syn::spanned::Spanned;

use super::field::Binding;
use super::model::Model;

pub fn request(
    Model { root, reply, input, .. }: &Model,
    generics: &Generics,
) -> Option<TokenStream> {
    let (reply, ident) = (reply.as_ref()?, &input.ident);
    let mut generics = generics.clone();
    if !generics.params.is_empty() {
        generics.make_where_clause().predicates.push(syn::parse_quote!(#reply: #root::Message));
    }
    let (parameters, arguments, conditions) = generics.split_for_impl();
    let reply = quote_spanned!(reply.span()=> type Reply = #reply;);
    Some(quote! {
        #[automatically_derived]
        impl #parameters #root::Request for #ident #arguments #conditions {
            #reply
        }
    })
}

/// A method for `SerializeBody` and one for `Message`, each where the default does not do.
pub fn uniqueness(model: &Model) -> (Option<TokenStream>, Option<TokenStream>) {
    let root = &model.root;
    let body = model.ignores_fields().then(|| {
        quote! {
            fn serialize_hashed<__S: __p::serde::Serializer>(
                &self,
                __serializer: __S,
            ) -> __Result<__S::Ok, __S::Error> {
                __Hashed::serialize(self, __serializer)
            }
        }
    });
    let headers = model.fields.iter().filter_map(|field| match &field.binding {
        Binding::Header(name, _) if field.ignore_hash.is_none() => Some(name.value()),
        _ => None,
    });
    let mut headers: Vec<_> = headers.collect();
    headers.sort();
    let fingerprinter = model.unique.as_ref().map(|_| {
        quote! {
            fn fingerprinter(&self) -> #root::Result<__Option<__p::Fingerprinter>> {
                __p::Fingerprinter::new(self, &[#(#headers),*]).map(__Option::Some)
            }
        }
    });
    (body, fingerprinter)
}
