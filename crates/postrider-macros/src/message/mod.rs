//! `#[derive(Message)]`, in stages: read the attributes into a model, check it, and expand it.

mod check;
mod columns;
mod convention;
mod expand;
mod field;
mod model;
mod patterns;
mod shadow;
mod template;

use proc_macro2::TokenStream;
use quote::quote;
use syn::DeriveInput;

use self::model::Model;
use crate::mistakes::Mistakes;

pub fn derive(input: &DeriveInput) -> TokenStream {
    let mistakes = Mistakes::default();
    let model = Model::read(input, &mistakes);
    check::all(&model, &mistakes);
    match mistakes.into_errors() {
        None => [expand::implementation(&model), columns::accessor(&model)].into_iter().collect(),
        Some(errors) => {
            let stand_in = expand::stand_in(&model);
            let columns = columns::accessor(&model);
            quote!(#errors #stand_in #columns)
        }
    }
}
