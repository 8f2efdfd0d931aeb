use syn::LitStr;

use crate::mistakes::Mistakes;

/// A name or a subject that may hold `{field}` placeholders.
pub struct Template {
    pub literal: LitStr,
    pub parts: Vec<Part>,
}

pub enum Part {
    Text(String),
    Field(String),
}

impl Template {
    pub fn parse(literal: LitStr, mistakes: &Mistakes) -> Self {
        let text = literal.value();
        let mut parts = Vec::new();
        let mut rest = text.as_str();
        while let Some((before, after)) = rest.split_once('{') {
            let Some((field, after)) = after.split_once('}') else {
                break;
            };
            parts.extend([Part::Text(before.into()), Part::Field(field.into())]);
            rest = after;
        }
        parts.push(Part::Text(rest.into()));
        let template = Self { literal, parts };
        if template.filled("").contains(['{', '}']) {
            mistakes.at(&template.literal, "a brace has no partner; a placeholder is `{field}`");
        }
        template
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Field(name) => Some(name.as_str()),
            Part::Text(_) => None,
        })
    }

    pub fn is_fixed(&self) -> bool {
        self.fields().next().is_none()
    }

    /// The text, with `filler` for each placeholder.
    pub fn filled(&self, filler: &str) -> String {
        let pieces = self.parts.iter().map(|part| match part {
            Part::Text(text) => text,
            Part::Field(_) => filler,
        });
        pieces.collect()
    }
}
