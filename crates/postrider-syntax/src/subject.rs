//! Subjects, and the patterns that match them.
//!
//! Both are words with dots between them. In a pattern, the word `*` stands for exactly one word
//! and `#` for any number. The empty text has no words, while `a..b` has three.

use crate::quoted;

/// The longest subject or pattern, in bytes.
pub const MAX_BYTES: usize = 255;

/// Checks a subject or a pattern. `what` says which, for the error.
pub fn check(what: &str, text: &str) -> Result<(), String> {
    let fault = if text.len() > MAX_BYTES {
        format!("it is {} bytes long, and the limit is {MAX_BYTES}", text.len())
    } else if text.chars().any(char::is_control) {
        "it holds a control character".to_owned()
    } else {
        return Ok(());
    };
    Err(format!("invalid {what} {}: {fault}", quoted(text)))
}

/// The words of a subject or a pattern.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split('.').skip(usize::from(text.is_empty()))
}

/// The form in which a pattern is stored: a run of `#` words is one `#`.
pub fn normalize(pattern: &str) -> String {
    let mut words: Vec<_> = words(pattern).collect();
    words.dedup_by(|a, b| *a == "#" && *b == "#");
    words.join(".")
}

/// Whether `pattern` matches `subject`.
pub const fn matches(pattern: &str, subject: &str) -> bool {
    glob(pattern.as_bytes(), subject.as_bytes(), false)
}

/// Whether `pattern` matches some subject made from `template`, in which each [`HOLE`] stands for
/// any text without a dot. The template `#` stands for every subject.
pub const fn can_match(pattern: &str, template: &str) -> bool {
    let may_be_empty = matches!(template.as_bytes(), [HOLE_BYTE]);
    matches!(template.as_bytes(), b"#")
        || (may_be_empty && pattern.is_empty())
        || glob(pattern.as_bytes(), template.as_bytes(), true)
}

/// Marks a placeholder in a template. It is a control character, so no subject holds it.
pub const HOLE: char = HOLE_BYTE as char;
const HOLE_BYTE: u8 = 1;

/// The words not yet read. `None` when there are no more.
type Rest<'a> = Option<&'a [u8]>;

const fn start(text: &[u8]) -> Rest<'_> {
    if text.is_empty() { None } else { Some(text) }
}

const fn next_word(text: &[u8]) -> (&[u8], Rest<'_>) {
    let mut end = 0;
    while end < text.len() && text[end] != b'.' {
        end += 1;
    }
    match text.split_at(end) {
        (word, [_, rest @ ..]) => (word, Some(rest)),
        (word, []) => (word, None),
    }
}

// Only the latest `#` is ever widened, which keeps the work quadratic at worst.
const fn glob(pattern: &[u8], subject: &[u8], holes: bool) -> bool {
    let (mut pattern, mut subject) = (start(pattern), start(subject));
    let mut widen: Option<(Rest<'_>, Rest<'_>)> = None;
    loop {
        if let Some(text) = pattern {
            let (wanted, after) = next_word(text);
            if matches!(wanted, b"#") {
                pattern = after;
                widen = Some((pattern, subject));
                continue;
            }
            if let Some(text) = subject {
                let (word, rest) = next_word(text);
                if matches!(wanted, b"*") || word_fits(wanted, word, holes) {
                    (pattern, subject) = (after, rest);
                    continue;
                }
            }
        } else if subject.is_none() {
            return true;
        }
        let Some((after_hash, Some(swallowed))) = widen else {
            return false;
        };
        (pattern, subject) = (after_hash, next_word(swallowed).1);
        widen = Some((pattern, subject));
    }
}

const fn word_fits(mut wanted: &[u8], mut word: &[u8], holes: bool) -> bool {
    loop {
        match (wanted, word) {
            ([], []) => return true,
            (_, [HOLE_BYTE, rest @ ..]) if holes => {
                if word_fits(wanted, rest, holes) {
                    return true;
                }
                let [_, shorter @ ..] = wanted else {
                    return false;
                };
                wanted = shorter;
            }
            ([a, more_wanted @ ..], [b, more @ ..]) if *a == *b => {
                (wanted, word) = (more_wanted, more);
            }
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_hashes_collapse() {
        assert_eq!(normalize("#.#"), "#");
        assert_eq!(normalize("a.#.#.#.b.#"), "a.#.b.#");
        assert_eq!(normalize("a..a"), "a..a");
        assert_eq!(normalize(""), "");
    }

    #[test]
    fn templates_match_what_they_could_become() {
        for (pattern, template, expected) in [
            ("order.placed.*", "order.placed.?", true),
            ("order.*.eu", "order.placed.?", true),
            ("order.*", "order.placed.?", false),
            ("#.eu", "order.?", true),
            ("order.v2", "order.v?", true),
            ("order.w2", "order.v?", false),
            ("a-b", "?-?", true),
            ("ab", "?-?", false),
            ("", "?", true),
            ("*", "", false),
        ] {
            let template = template.replace('?', &HOLE.to_string());
            assert_eq!(can_match(pattern, &template), expected, "{pattern} on {template:?}");
        }
    }
}
