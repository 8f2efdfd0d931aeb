use std::time::Duration;

use postrider_syntax::{name, subject, time};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprLit, Lit, LitStr, Path};

use crate::arguments::Arguments;
use crate::mistakes::Mistakes;

/// The arguments of `#[handler(..)]`.
pub struct Options {
    pub root: Path,
    pub name: Option<LitStr>,
    pub worker: Option<LitStr>,
    pub exchange: Option<LitStr>,
    pub patterns: Vec<LitStr>,
    pub unchecked: bool,
    queue: Option<LitStr>,
    /// By the `Consumer` method that takes each.
    durations: Vec<(&'static str, Duration)>,
    rate_limit: Option<(u32, Duration)>,
    /// Those that are passed as they are to the `Consumer` method of the same name.
    passed_on: Vec<(&'static str, Expr)>,
}

impl Options {
    pub fn read(tokens: TokenStream, mistakes: &Mistakes) -> Self {
        let mut arguments = Arguments::from_tokens(tokens, mistakes);
        let options = Self {
            queue: arguments.string("queue"),
            exchange: arguments.string("exchange"),
            patterns: arguments.strings("subject"),
            unchecked: arguments.flag("unchecked").is_some(),
            worker: arguments.string("worker"),
            name: arguments.string("name"),
            durations: ["timeout", "batch_wait"]
                .into_iter()
                .filter_map(|key| Some((key, read(&arguments.string(key)?, duration, mistakes)?)))
                .collect(),
            rate_limit: arguments
                .string("rate_limit")
                .and_then(|text| read(&text, time::rate, mistakes)),
            passed_on: [
                "concurrency",
                "batch_size",
                "retry",
                "filter",
                "on_complete",
                "on_timeout",
            ]
            .into_iter()
            .filter_map(|key| Some((key, arguments.expression(key)?)))
            .collect(),
            root: arguments.root(),
        };
        arguments.finish("handler option");
        options.check(mistakes);
        options
    }

    /// The calls that set these options on a `Consumer`.
    pub fn builder_calls(&self) -> TokenStream {
        let mut calls = TokenStream::new();
        calls.extend(self.queue.iter().map(|queue| quote!(.queue(#queue))));
        calls.extend(self.patterns.iter().map(|pattern| match &self.exchange {
            Some(exchange) => quote!(.bind(#exchange, #pattern)),
            None => quote!(.subject(#pattern)),
        }));
        if let (Some(exchange), []) = (&self.exchange, &self.patterns[..]) {
            calls.extend(quote!(.exchange(#exchange)));
        }
        calls.extend(self.durations.iter().map(|(key, duration)| {
            let (method, duration) = (quote::format_ident!("{key}"), tokens(*duration));
            quote!(.#method(#duration))
        }));
        calls.extend(self.rate_limit.map(|(messages, period)| {
            let period = tokens(period);
            quote!(.rate_limit(#messages, #period))
        }));
        calls.extend(self.passed_on.iter().map(|(key, value)| {
            let method = syn::Ident::new(key, value.span());
            quote_spanned!(value.span()=> .#method(#value))
        }));
        calls
    }

    fn check(&self, mistakes: &Mistakes) {
        let check = |text: &Option<LitStr>, rule: fn(&str) -> Result<(), String>| {
            if let Some(text) = text {
                mistakes
                    .check(text, no_placeholder(&text.value()).and_then(|()| rule(&text.value())));
            }
        };
        check(&self.queue, name::check_queue);
        check(&self.exchange, name::check_exchange);
        check(&self.worker, |worker| name::check_label("worker", worker));
        check(&self.name, |handler| name::check_label("handler", handler));
        for pattern in &self.patterns {
            mistakes.check(pattern, self.check_pattern(&pattern.value()));
        }
        for (key, value) in &self.passed_on {
            if matches!(value, Expr::Lit(ExprLit { lit: Lit::Int(n), .. }) if n.base10_digits() == "0")
            {
                mistakes.at(value, format!("the {} must be at least 1", key.replace('_', " ")));
            }
        }
    }

    fn check_pattern(&self, pattern: &str) -> Result<(), String> {
        subject::check("pattern", pattern)?;
        no_placeholder(pattern)?;
        match subject::words(pattern).find(|word| word.len() > 1 && word.contains(['*', '#'])) {
            Some(word) if !self.unchecked => Err(format!(
                "invalid pattern {pattern:?}: a wildcard is a whole word, so `{word}` would match \
                 only itself"
            )),
            _ => Ok(()),
        }
    }
}

fn no_placeholder(text: &str) -> Result<(), String> {
    if text.contains(['{', '}']) {
        return Err("a handler's options have no placeholders; in a pattern, write `*`".into());
    }
    Ok(())
}

fn read<T>(text: &LitStr, parse: fn(&str) -> Result<T, String>, mistakes: &Mistakes) -> Option<T> {
    parse(&text.value()).map_err(|cause| mistakes.at(text, cause)).ok()
}

fn duration(text: &str) -> Result<Duration, String> {
    match time::duration(text)? {
        Duration::ZERO => Err(format!("invalid duration {text:?}: it is zero")),
        duration => Ok(duration),
    }
}

fn tokens(duration: Duration) -> TokenStream {
    let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
    quote!(::core::time::Duration::new(#seconds, #nanos))
}
