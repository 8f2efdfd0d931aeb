//! The user's `#[serde(..)]` attributes, which go onto the shadow structs.

use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, ExprLit, ExprPath, Lit, Meta, Token, parse_quote};

use crate::mistakes::Mistakes;

/// The items of all `#[serde(..)]` attributes on one struct or field.
pub struct SerdeAttributes(Vec<Meta>);

impl SerdeAttributes {
    pub fn of(attributes: &[Attribute], mistakes: &Mistakes) -> Self {
        let ours = attributes.iter().filter(|attribute| attribute.path().is_ident("serde"));
        let parsed = ours.filter_map(|attribute| {
            mistakes
                .keep(attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated))
        });
        Self(parsed.flatten().collect())
    }

    pub fn find(&self, name: &str) -> Option<&Meta> {
        self.0.iter().find(|meta| meta.path().is_ident(name))
    }

    /// All items but those named.
    pub fn except<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a Meta> {
        self.0.iter().filter(|meta| !names.iter().any(|name| meta.path().is_ident(name)))
    }

    /// The function that `default` or `default = "path"` stands for.
    pub fn default_function(&self) -> Option<ExprPath> {
        let Meta::NameValue(pair) = self.find("default")? else {
            return Some(parse_quote!(::core::default::Default::default));
        };
        match &pair.value {
            Expr::Lit(ExprLit { lit: Lit::Str(path), .. }) => path.parse().ok(),
            _ => None,
        }
    }
}
