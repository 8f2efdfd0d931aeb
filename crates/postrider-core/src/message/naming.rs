//! Builds names and subjects, for generated code.

use std::fmt::{Display, Write};

use postrider_syntax::quoted;

use crate::{Error, ErrorKind, Result, Text};

/// The name of `T` without module paths or spaces, so that moving a type does not rename it.
pub fn type_label<T: ?Sized>() -> String {
    let mut label = String::new();
    for piece in std::any::type_name::<T>().split_inclusive(['<', '>', ',', ';', '(', '[', '&']) {
        label.push_str(piece.rsplit("::").next().unwrap_or(piece).trim());
    }
    label
}

/// `base<first,second>`.
pub fn generic_name(base: &str, parameters: &[String]) -> Text {
    format!("{base}<{}>", parameters.join(",")).into()
}

/// Fills a placeholder in the name of a queue or an exchange.
pub fn push_placeholder(name: &mut String, value: &impl Display) {
    // Writing to a `String` does not fail.
    let _ = write!(name, "{value}");
}

/// Fills a placeholder in a subject.
pub fn push_word(subject: &mut String, field: &str, value: &impl Display) -> Result<()> {
    let start = subject.len();
    push_placeholder(subject, value);
    let word = &subject[start..];
    if word.contains('.') {
        let shown = quoted(word);
        let cause =
            format!("the field `{field}` is {shown}: its dot would add a word to the subject");
        return Err(Error::new(ErrorKind::Encode, cause));
    }
    Ok(())
}
