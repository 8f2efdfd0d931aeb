//! The rules that a message type must keep, one function for each.

use std::collections::HashMap;

use postrider_syntax::{name, subject, unknown};
use quote::ToTokens;
use syn::Data;

use super::field::{Binding, Field, is_binding};
use super::model::Model;
use crate::mistakes::Mistakes;

pub fn all(model: &Model, mistakes: &Mistakes) {
    let rules = [
        shape,
        misplaced,
        serde_conversions,
        names,
        route,
        subject,
        placeholders,
        bindings,
        columns,
        uniqueness,
    ];
    for rule in rules {
        rule(model, mistakes);
    }
}

fn shape(model: &Model, mistakes: &Mistakes) {
    if !matches!(model.input.data, Data::Struct(_)) && !model.own_serde {
        let advice = "only a struct has fields to bind; for an enum, derive `Serialize` and \
            `Deserialize` and add `#[message(serde)]`";
        mistakes.at(&model.input.ident, advice);
    }
    for lifetime in model.input.generics.lifetimes() {
        mistakes.at(lifetime, "a message owns its data, so it can have no lifetime parameter");
    }
}

fn misplaced(model: &Model, mistakes: &Mistakes) {
    let is_misplaced =
        |attribute: &syn::Attribute| is_binding(attribute) || attribute.path().is_ident("column");
    let mut attributes: Vec<_> = model.input.attrs.iter().filter(|a| is_misplaced(a)).collect();
    if let Data::Enum(data) = &model.input.data {
        let inner = data.variants.iter().flat_map(|variant| {
            variant.attrs.iter().chain(variant.fields.iter().flat_map(|field| &field.attrs))
        });
        attributes.extend(inner.filter(|a| is_misplaced(a) || a.path().is_ident("message")));
    }
    for attribute in attributes {
        mistakes.at(attribute, "this attribute belongs on a field of a struct");
    }
}

fn serde_conversions(model: &Model, mistakes: &Mistakes) {
    let used = ["from", "try_from", "into", "remote"].map(|name| model.serde.find(name));
    if let Some(meta) = used.into_iter().flatten().next().filter(|_| !model.own_serde) {
        let advice = "this needs the type's own serde impls: derive `Serialize` and `Deserialize`, \
            and add `#[message(serde)]`";
        mistakes.at(meta, advice);
    }
}

fn names(model: &Model, mistakes: &Mistakes) {
    for name in [&model.name].into_iter().chain(&model.aliases) {
        mistakes.check(name, name::check_label("message", &name.value()));
    }
    let own_queue = model.queue.is_none() && model.exchange.is_none();
    if own_queue && name::check_label("message", &model.name.value()).is_ok() {
        mistakes.check(&model.name, name::check_queue(&model.name.value()));
    }
    if let Some(alias) = model.aliases.first().filter(|_| own_queue) {
        let advice = "`alias` needs an explicit `queue`: the default queue is named after the \
            message, so a rename would strand what waits in the old one";
        mistakes.at(alias, advice);
    }
}

fn route(model: &Model, mistakes: &Mistakes) {
    if let Some(queue) = &model.queue {
        mistakes.check(&queue.literal, name::check_queue(&queue.filled("_")));
    }
    let Some(exchange) = &model.exchange else {
        if let Some(subject) = &model.subject {
            mistakes.at(&subject.literal, "`subject` needs an `exchange`");
        }
        if let Some(flag) = &model.allow_unrouted {
            mistakes.at(flag, "`allow_unrouted` needs an `exchange`");
        }
        return;
    };
    mistakes.check(&exchange.literal, name::check_exchange(&exchange.filled("_")));
    if let Some(queue) = &model.queue {
        let advice = "a message goes to a `queue` or to an `exchange`, not both; to name the queue \
            that reads an exchange, write `#[handler(queue = \"..\")]`";
        mistakes.at(&queue.literal, advice);
    }
}

fn subject(model: &Model, mistakes: &Mistakes) {
    let Some(template) = &model.subject else {
        return;
    };
    let text = template.filled("");
    mistakes.check(&template.literal, subject::check("subject", &text));
    if text.contains(['*', '#']) {
        let advice = "a published subject cannot hold a wildcard; `*` and `#` belong in a \
            handler's pattern, and `{field}` fills in a field";
        mistakes.at(&template.literal, advice);
    }
}

fn placeholders(model: &Model, mistakes: &Mistakes) {
    let names: Vec<_> = model.fields.iter().map(Field::name).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    for template in [&model.queue, &model.exchange, &model.subject].into_iter().flatten() {
        for missing in template.fields().filter(|field| !names.contains(field)) {
            let cause = unknown("field", missing, &names);
            mistakes.at(&template.literal, format!("the placeholder names an {cause}"));
        }
    }
}

fn bindings(model: &Model, mistakes: &Mistakes) {
    let mut owners = HashMap::new();
    for field in &model.fields {
        let (place, tokens) = match &field.binding {
            Binding::Body => continue,
            Binding::Header(name, _) => {
                mistakes.check(name, name::check_header(&name.value()));
                (format!("header `{}`", name.value()), name.to_token_stream())
            }
            Binding::Property(name) => (format!("property `{name}`"), name.to_token_stream()),
        };
        if let Some(first) = owners.insert(place.clone(), field.name()) {
            mistakes.at(tokens, format!("the {place} is bound to `{first}` already"));
        }
    }
}

fn columns(model: &Model, mistakes: &Mistakes) {
    let mut owners = HashMap::new();
    for (field, column) in super::columns::of(model) {
        let name = column.name.value();
        mistakes.check(&column.name, name::check_column(&name));
        if let Some(first) = owners.insert(name.clone(), field.name()) {
            mistakes.at(&column.name, format!("the column `{name}` is bound to `{first}` already"));
        }
    }
}

fn uniqueness(model: &Model, mistakes: &Mistakes) {
    if let (Some(unique), Some(_)) = (&model.unique, &model.reply) {
        mistakes.at(unique, "a request cannot be `unique`: one that is skipped would get no reply");
    }
    for field in &model.fields {
        let Some(flag) = &field.ignore_hash else { continue };
        if model.unique.is_none() {
            mistakes.at(flag, "`ignore_hash` needs `#[message(unique)]` on the type");
        } else if model.own_serde {
            mistakes.at(flag, "`ignore_hash` cannot take a field out of the type's own `Serialize`; remove `#[message(serde)]`");
        }
    }
}
