use std::cell::RefCell;
use std::fmt::Display;

use proc_macro2::TokenStream;
use quote::ToTokens;

/// Collects the user's mistakes, so that all are reported at once.
#[derive(Default)]
pub struct Mistakes(RefCell<Vec<syn::Error>>);

impl Mistakes {
    pub fn at(&self, tokens: impl ToTokens, message: impl Display) {
        self.0.borrow_mut().push(syn::Error::new_spanned(tokens, message));
    }

    /// Notes a broken rule at `tokens`.
    pub fn check(&self, tokens: impl ToTokens, rule: Result<(), String>) {
        if let Err(message) = rule {
            self.at(tokens, message);
        }
    }

    pub fn keep<T>(&self, parsed: syn::Result<T>) -> Option<T> {
        parsed.map_err(|error| self.0.borrow_mut().push(error)).ok()
    }

    /// The compile errors, if there are any.
    pub fn into_errors(self) -> Option<TokenStream> {
        let errors = self.0.into_inner();
        (!errors.is_empty()).then(|| errors.iter().map(syn::Error::to_compile_error).collect())
    }
}
