use postrider_syntax::unknown;
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::spanned::Spanned;
use syn::{Attribute, ExprPath, Ident, LitStr, Member, Path, Token, Type, parse_quote};

use super::columns::Column;
use crate::arguments::Arguments;
use crate::mistakes::Mistakes;
use crate::serde_attributes::SerdeAttributes;

const PROPERTIES: [&str; 9] = [
    "ContentType",
    "ContentEncoding",
    "ReplyTo",
    "CorrelationId",
    "MessageId",
    "Timestamp",
    "Expiration",
    "Priority",
    "DeliveryMode",
];

/// One field of a message.
pub struct Field<'a> {
    pub member: Member,
    pub ty: &'a Type,
    pub binding: Binding,
    /// What gives its value when its header or property is missing.
    pub default: Option<ExprPath>,
    pub serde: SerdeAttributes,
    pub column: Option<Column>,
    pub ignore_hash: Option<Ident>,
}

/// Where a field travels.
pub enum Binding {
    Body,
    Header(LitStr, Conversion),
    Property(Ident),
}

/// How a header field becomes text and comes back.
pub enum Conversion {
    HeaderValue,
    Text,
    With(Path),
}

impl<'a> Field<'a> {
    pub fn read(field: &'a syn::Field, member: Member, mistakes: &Mistakes) -> Self {
        let mut arguments = Arguments::of(&field.attrs, "message", mistakes);
        let ignore_hash = arguments.flag("ignore_hash");
        arguments.finish("field attribute");
        let serde = SerdeAttributes::of(&field.attrs, mistakes);
        let default = serde.default_function();
        let column = Column::read(field, mistakes);
        let mut read = Self {
            member,
            ty: &field.ty,
            binding: Binding::Body,
            default,
            serde,
            column,
            ignore_hash,
        };

        let mut bindings = field.attrs.iter().filter(|attribute| is_binding(attribute));
        match bindings.next() {
            Some(attribute) if field.ident.is_none() => {
                mistakes.at(attribute, "only a named field can be a header or a property");
            }
            Some(attribute) if attribute.path().is_ident("header") => {
                read.bind_header(attribute, mistakes);
            }
            Some(attribute) => read.bind_property(attribute, mistakes),
            None => {}
        }
        for extra in bindings {
            mistakes
                .at(extra, format!("`{}` is bound already; a field has one place", read.name()));
        }
        read
    }

    pub fn name(&self) -> String {
        match &self.member {
            Member::Named(ident) => ident.unraw().to_string(),
            Member::Unnamed(index) => index.index.to_string(),
        }
    }

    /// Whether its type is spelled `name<..>`.
    pub fn is_spelled(&self, name: &str) -> bool {
        let mut ty = self.ty;
        while let Type::Group(group) = ty {
            ty = &group.elem;
        }
        matches!(ty, Type::Path(ty) if ty.path.segments.last().is_some_and(|last| last.ident == name))
    }

    fn bind_header(&mut self, attribute: &Attribute, mistakes: &Mistakes) {
        let mut arguments = Arguments::of(std::slice::from_ref(attribute), "header", mistakes);
        let name =
            arguments.bare().unwrap_or_else(|| LitStr::new(&self.name(), self.member.span()));
        let conversion = match (arguments.flag("text"), arguments.path("with")) {
            (None, None) => Conversion::HeaderValue,
            (Some(_), None) => Conversion::Text,
            (text, Some(module)) => {
                if let Some(text) = text {
                    mistakes.at(text, "a header takes `text` or `with`, not both");
                }
                Conversion::With(module)
            }
        };
        self.read_default(&mut arguments);
        arguments.finish("header attribute");
        self.binding = Binding::Header(name, conversion);
    }

    fn bind_property(&mut self, attribute: &Attribute, mistakes: &Mistakes) {
        let parsed = attribute.parse_args_with(|input: ParseStream| {
            let name: Ident = input.parse()?;
            input.parse::<Option<Token![,]>>()?;
            Ok((name, input.parse()?))
        });
        let parsed = parsed.map_err(|_| {
            syn::Error::new_spanned(attribute, "name the property, as in `#[property(Priority)]`")
        });
        let Some((name, rest)) = mistakes.keep(parsed) else {
            return;
        };
        if !PROPERTIES.iter().any(|property| name == property) {
            mistakes.at(&name, unknown("property", &name.to_string(), &PROPERTIES));
        }
        let mut arguments = Arguments::from_tokens(rest, mistakes);
        self.read_default(&mut arguments);
        arguments.finish("property attribute");
        self.binding = Binding::Property(name);
    }

    fn read_default(&mut self, arguments: &mut Arguments) {
        match arguments.optional_value("default") {
            Some((_, Some(value))) => {
                self.default = arguments.as_path(value).map(|path| parse_quote!(#path));
            }
            Some((_, None)) => self.default = Some(parse_quote!(::core::default::Default::default)),
            None => {}
        }
    }
}

pub fn is_binding(attribute: &Attribute) -> bool {
    attribute.path().is_ident("header") || attribute.path().is_ident("property")
}
