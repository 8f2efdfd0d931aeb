//! The arguments of an attribute: `"first", flag, key = value`.

use postrider_syntax::unknown;
use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, ExprLit, Ident, Lit, LitStr, Meta, Path, Token, Type};

use crate::mistakes::Mistakes;

/// Each getter takes its argument. [`Arguments::finish`] reports those that are left.
pub struct Arguments<'a> {
    mistakes: &'a Mistakes,
    given: Vec<Argument>,
    known: Vec<&'static str>,
}

enum Argument {
    Bare(LitStr),
    Named(Ident, Option<Box<Expr>>),
}

impl Parse for Argument {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        if input.peek(LitStr) {
            return input.parse().map(Self::Bare);
        }
        let key = Ident::parse_any(input)?;
        // A type such as `Page<Order>` is no expression.
        let read = |_| match key == "reply" {
            true => {
                input.parse::<Type>().map(|ty| Box::new(Expr::Verbatim(ty.into_token_stream())))
            }
            false => input.parse(),
        };
        let value = input.parse::<Option<Token![=]>>()?.map(read).transpose()?;
        Ok(Self::Named(key, value))
    }
}

impl<'a> Arguments<'a> {
    pub fn from_tokens(tokens: TokenStream, mistakes: &'a Mistakes) -> Self {
        let parsed = Punctuated::<Argument, Token![,]>::parse_terminated.parse2(tokens);
        let given = mistakes.keep(parsed).into_iter().flatten().collect();
        Self { mistakes, given, known: Vec::new() }
    }

    /// The arguments of all the attributes called `name`, together.
    pub fn of(attributes: &[Attribute], name: &str, mistakes: &'a Mistakes) -> Self {
        let mut all = Self::from_tokens(TokenStream::new(), mistakes);
        for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident(name)) {
            match &attribute.meta {
                Meta::Path(_) => {}
                Meta::List(list) => {
                    all.given.extend(Self::from_tokens(list.tokens.clone(), mistakes).given);
                }
                Meta::NameValue(_) => mistakes.at(attribute, format!("write `#[{name}(..)]`")),
            }
        }
        all
    }

    /// The string in front that has no key.
    pub fn bare(&mut self) -> Option<LitStr> {
        let Some(Argument::Bare(text)) = self.given.first() else {
            return None;
        };
        let text = text.clone();
        self.given.remove(0);
        Some(text)
    }

    /// `key` or `key = value`.
    pub fn optional_value(&mut self, key: &'static str) -> Option<(Ident, Option<Expr>)> {
        let mut all = self.all(key).into_iter();
        let first = all.next();
        for (again, _) in all {
            self.mistakes.at(again, format!("`{key}` is given twice"));
        }
        first
    }

    pub fn flag(&mut self, key: &'static str) -> Option<Ident> {
        let (flag, value) = self.optional_value(key)?;
        if let Some(value) = value {
            self.mistakes.at(value, format!("`{key}` takes no value"));
        }
        Some(flag)
    }

    pub fn expression(&mut self, key: &'static str) -> Option<Expr> {
        let argument = self.optional_value(key)?;
        self.value_of(argument)
    }

    pub fn string(&mut self, key: &'static str) -> Option<LitStr> {
        let value = self.expression(key)?;
        self.as_string(key, value)
    }

    /// A string argument that may be repeated.
    pub fn strings(&mut self, key: &'static str) -> Vec<LitStr> {
        let all = self.all(key).into_iter();
        all.filter_map(|argument| self.as_string(key, self.value_of(argument)?)).collect()
    }

    pub fn path(&mut self, key: &'static str) -> Option<Path> {
        let value = self.expression(key)?;
        self.as_path(value)
    }

    pub fn type_name(&mut self, key: &'static str) -> Option<Type> {
        let value = self.expression(key)?;
        self.mistakes.keep(syn::parse2(value.into_token_stream()))
    }

    /// A path, bare or in quotes as serde has it.
    pub fn as_path(&self, value: Expr) -> Option<Path> {
        self.mistakes.keep(match ungrouped(value) {
            Expr::Path(expression) => Ok(expression.path),
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => text.parse(),
            other => Err(syn::Error::new_spanned(other, "expected a path")),
        })
    }

    /// Where generated code finds Postrider: `crate = path`, for those who rename the dependency.
    pub fn root(&mut self) -> Path {
        self.path("crate").unwrap_or_else(|| syn::parse_quote!(::postrider))
    }

    /// Reports what was not taken as an unknown `what`.
    pub fn finish(self, what: &str) {
        for argument in self.given {
            match argument {
                Argument::Bare(text) => self.mistakes.at(text, "expected `key = value` or a flag"),
                Argument::Named(key, _) => {
                    self.mistakes.at(&key, unknown(what, &key.to_string(), &self.known));
                }
            }
        }
    }

    fn all(&mut self, key: &'static str) -> Vec<(Ident, Option<Expr>)> {
        self.known.push(key);
        let wanted =
            |given: &mut Argument| matches!(given, Argument::Named(name, _) if name == key);
        let taken = self.given.extract_if(.., wanted).filter_map(|argument| match argument {
            Argument::Named(name, value) => Some((name, value.map(|value| *value))),
            Argument::Bare(_) => None,
        });
        taken.collect()
    }

    fn value_of(&self, (key, value): (Ident, Option<Expr>)) -> Option<Expr> {
        if value.is_none() {
            self.mistakes.at(&key, format!("`{key}` needs a value: `{key} = ..`"));
        }
        value.map(ungrouped)
    }

    fn as_string(&self, key: &str, value: Expr) -> Option<LitStr> {
        if let Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) = value {
            return Some(text);
        }
        self.mistakes.at(value, format!("`{key}` takes a string in quotes"));
        None
    }
}

/// A value that came through `macro_rules!` is inside an invisible group.
fn ungrouped(value: Expr) -> Expr {
    match value {
        Expr::Group(group) => ungrouped(*group.expr),
        other => other,
    }
}
