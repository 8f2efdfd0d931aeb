use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Fields, LitStr, Path};

use super::convention::{self, Convention};
use super::field::{Binding, Field};
use super::template::Template;
use crate::arguments::Arguments;
use crate::mistakes::Mistakes;
use crate::serde_attributes::SerdeAttributes;

/// What the attributes of a message type say.
pub struct Model<'a> {
    pub input: &'a DeriveInput,
    pub root: Path,
    pub name: LitStr,
    pub aliases: Vec<LitStr>,
    pub queue: Option<Template>,
    pub exchange: Option<Template>,
    pub subject: Option<Template>,
    pub allow_unrouted: Option<syn::Ident>,
    pub unique: Option<syn::Ident>,
    pub reply: Option<syn::Type>,
    /// The `ContentType` and `ContentEncoding` of a value that has none of its own.
    pub content_type: Option<LitStr>,
    pub content_encoding: Option<LitStr>,
    /// Whether the body goes through the type's own serde impls.
    pub own_serde: bool,
    pub convention: Option<Convention>,
    pub serde: SerdeAttributes,
    pub fields: Vec<Field<'a>>,
}

impl<'a> Model<'a> {
    pub fn read(input: &'a DeriveInput, mistakes: &Mistakes) -> Self {
        let mut arguments = Arguments::of(&input.attrs, "message", mistakes);
        let own_name = || LitStr::new(&input.ident.unraw().to_string(), input.ident.span());
        let template = |text| Template::parse(text, mistakes);
        let fields = match &input.data {
            Data::Struct(data) => data.fields.iter().zip(data.fields.members()).collect(),
            _ => Vec::new(),
        };
        let name = arguments.string("name");
        let mut model = Self {
            input,
            name: name.clone().unwrap_or_else(own_name),
            aliases: arguments.strings("alias"),
            queue: arguments.string("queue").map(template),
            exchange: arguments.string("exchange").map(template),
            subject: arguments.string("subject").map(template),
            allow_unrouted: arguments.flag("allow_unrouted"),
            unique: arguments.flag("unique"),
            reply: arguments.type_name("reply"),
            content_type: arguments.string("content_type"),
            content_encoding: arguments.string("content_encoding"),
            own_serde: arguments.flag("serde").is_some(),
            convention: Convention::read(&mut arguments, mistakes),
            root: arguments.root(),
            serde: SerdeAttributes::of(&input.attrs, mistakes),
            fields: fields
                .into_iter()
                .map(|(f, member)| Field::read(f, member, mistakes))
                .collect(),
        };
        arguments.finish("message attribute");
        convention::apply(&mut model, name.is_some(), mistakes);
        model
    }

    pub fn is_easynetq(&self) -> bool {
        matches!(self.convention, Some(Convention::EasyNetQ(_)))
    }

    pub fn body_fields(&self) -> impl Iterator<Item = &Field<'a>> {
        self.fields.iter().filter(|field| matches!(field.binding, Binding::Body))
    }

    pub fn bound_fields(&self) -> impl Iterator<Item = &Field<'a>> {
        self.fields.iter().filter(|field| !matches!(field.binding, Binding::Body))
    }

    pub fn field(&self, name: &str) -> Option<&Field<'a>> {
        self.fields.iter().find(|field| field.name() == name)
    }

    pub fn ignores_fields(&self) -> bool {
        self.body_fields().any(|field| field.ignore_hash.is_some())
    }

    pub fn is_tuple(&self) -> bool {
        matches!(&self.input.data, Data::Struct(data) if matches!(data.fields, Fields::Unnamed(_)))
    }
}
