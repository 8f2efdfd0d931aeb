//! `#[derive(HeaderValue)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Ident};

use crate::arguments::Arguments;
use crate::mistakes::Mistakes;

pub fn derive(input: &DeriveInput) -> TokenStream {
    let mistakes = Mistakes::default();
    let mut arguments = Arguments::of(&input.attrs, "header", &mistakes);
    let root = arguments.root();
    arguments.finish("header attribute");
    let (variants, names): (Vec<_>, Vec<_>) = variants(input, &mistakes).into_iter().unzip();

    let errors = mistakes.into_errors();
    let (write, read) = if errors.is_some() {
        (quote!(::core::unreachable!()), quote!(::core::unreachable!("{value:?}")))
    } else {
        let write = quote! {
            let name = match self { #(Self::#variants => #names,)* };
            ::core::result::Result::Ok(::core::option::Option::Some(name.into()))
        };
        let read = quote! {
            let index = #root::__private::variant_index(value, &[#(#names),*])?;
            let variant = [#(Self::#variants),*].into_iter().nth(index);
            variant.ok_or_else(::std::string::String::new)
        };
        (write, read)
    };
    let ident = &input.ident;
    let numbers = errors.is_none().then(|| quote! {
        const FORM: #root::__private::HeaderForm = #root::__private::HeaderForm::Enum;

        fn to_number(&self) -> ::core::option::Option<i64> {
            ::core::option::Option::Some(match self { #(Self::#variants => Self::#variants as i64,)* })
        }

        fn from_number(number: i64) -> ::core::option::Option<Self> {
            [#(Self::#variants),*].into_iter().find(|variant| #root::HeaderValue::to_number(variant) == ::core::option::Option::Some(number))
        }
    });
    let (parameters, arguments, conditions) = input.generics.split_for_impl();
    quote! {
        #errors
        #[automatically_derived]
        impl #parameters #root::ColumnValue for #ident #arguments #conditions {
            const KIND: #root::__private::ColumnKind = #root::__private::ColumnKind::Text;
            type Plain = Self;
        }

        #[automatically_derived]
        impl #parameters #root::HeaderValue for #ident #arguments #conditions {
            fn to_header(
                &self,
            ) -> ::core::result::Result<::core::option::Option<#root::Text>, ::std::string::String> {
                #write
            }

            fn from_header(value: &#root::Value) -> ::core::result::Result<Self, ::std::string::String> {
                #read
            }

            #numbers
        }
    }
}

/// Each variant, with the text that stands for it.
fn variants<'a>(input: &'a DeriveInput, mistakes: &Mistakes) -> Vec<(&'a Ident, String)> {
    const ONLY_UNITS: &str = "`HeaderValue` can be derived only for an enum of unit variants; \
        for other types, write `#[header(\"name\", text)]` or `with = module` on the field";
    let variants = match &input.data {
        Data::Enum(data) if !data.variants.is_empty() => &data.variants,
        _ => {
            mistakes.at(&input.ident, ONLY_UNITS);
            return Vec::new();
        }
    };
    let mut named: Vec<(&Ident, String)> = Vec::new();
    for variant in variants {
        if !variant.fields.is_empty() {
            mistakes.at(&variant.fields, ONLY_UNITS);
        }
        let mut arguments = Arguments::of(&variant.attrs, "header", mistakes);
        let name =
            arguments.bare().map_or_else(|| variant.ident.unraw().to_string(), |n| n.value());
        arguments.finish("header attribute");
        if let Some((other, _)) = named.iter().find(|(_, taken)| *taken == name) {
            mistakes.at(&variant.ident, format!("`{other}` is written as {name:?} already"));
        }
        named.push((&variant.ident, name));
    }
    named
}
