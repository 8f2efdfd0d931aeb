//! `#[column]`, and the `columns()` that filters start from.

use proc_macro2::TokenStream;
use quote::quote;
use syn::LitStr;
use syn::ext::IdentExt;

use super::field::Field;
use super::model::Model;
use crate::arguments::Arguments;
use crate::mistakes::Mistakes;

pub struct Column {
    pub name: LitStr,
    indexed: bool,
}

impl Column {
    pub fn read(field: &syn::Field, mistakes: &Mistakes) -> Option<Self> {
        let attribute = field.attrs.iter().find(|attribute| attribute.path().is_ident("column"))?;
        let Some(ident) = &field.ident else {
            mistakes.at(attribute, "only a named field can be a column");
            return None;
        };
        let mut arguments = Arguments::of(&field.attrs, "column", mistakes);
        let name = arguments
            .bare()
            .unwrap_or_else(|| LitStr::new(&ident.unraw().to_string(), ident.span()));
        let indexed = arguments.flag("index").is_some();
        arguments.finish("column attribute");
        Some(Self { name, indexed })
    }
}

pub fn of<'a>(model: &'a Model) -> impl Iterator<Item = (&'a Field<'a>, &'a Column)> {
    model.fields.iter().filter_map(|field| Some((field, field.column.as_ref()?)))
}

/// The statements that set the columns in `encode`, and the method that lists them.
pub fn in_message_impl(model: &Model) -> (TokenStream, TokenStream) {
    let root = &model.root;
    let writes = of(model).map(|(Field { member, ty, .. }, Column { name, indexed })| {
        quote!(__envelope.set_column(#root::__private::Cell::new::<#ty>(#root::Text::from_static(#name), #indexed, &self.#member)?);)
    });
    let specs = of(model).map(|(Field { ty, .. }, Column { name, indexed })| {
        let kind = quote!(<#ty as #root::ColumnValue>::KIND);
        quote!(#root::__private::ColumnSpec { name: #root::Text::from_static(#name), kind: #kind, indexed: #indexed })
    });
    let list = of(model).next().map(|_| {
        quote! {
            fn column_specs() -> ::std::vec::Vec<#root::__private::ColumnSpec> {
                ::std::vec![#(#specs),*]
            }
        }
    });
    (writes.collect(), list.unwrap_or_default())
}

/// `Type::columns()`, whose result has a field for each column.
pub fn accessor(model: &Model) -> TokenStream {
    if of(model).next().is_none() {
        return TokenStream::new();
    }
    let Model { root, input, .. } = model;
    let (ident, visibility) = (&input.ident, &input.vis);
    let columns = quote::format_ident!("{ident}Columns");
    let (parameters, arguments, conditions) = input.generics.split_for_impl();
    let fields = of(model).map(|(Field { member, ty, .. }, _)| {
        quote!(pub #member: #root::Column<#ident #arguments, <#ty as #root::ColumnValue>::Plain>)
    });
    let values = of(model).map(
        |(Field { member, .. }, Column { name, .. })| quote!(#member: #root::Column::named(#name)),
    );
    quote! {
        #[allow(dead_code, missing_docs, private_interfaces)]
        const _: () = {
            #visibility struct #columns #parameters #conditions { #(#fields),* }

            impl #parameters #ident #arguments #conditions {
                /// The dequeue columns, from which filters are made.
                #visibility fn columns() -> #columns #arguments {
                    #columns { #(#values),* }
                }
            }
        };
    }
}
