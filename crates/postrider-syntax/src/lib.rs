//! The rules for names, subjects, patterns and durations.
//!
//! The macros apply them at compile time and the runtime at run time, so they live in a crate
//! that both can use. Each check returns the reason for a refusal as a sentence for the user.

pub mod dotnet;
pub mod name;
pub mod subject;
pub mod time;

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .iter()
        .map(|candidate| (strsim::jaro(&word, &candidate.to_lowercase()), *candidate))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Says that `word` is no known `what`, with the nearest spelling or else all the choices.
pub fn unknown(what: &str, word: &str, candidates: &[&str]) -> String {
    let shown = word.escape_debug();
    match nearest(word, candidates) {
        Some(meant) => format!("unknown {what} `{shown}`; did you mean `{meant}`?"),
        None if candidates.is_empty() => format!("unknown {what} `{shown}`"),
        None => format!("unknown {what} `{shown}`; expected one of: {}", candidates.join(", ")),
    }
}

/// The start of `text`, quoted and escaped, so that it is safe to put in an error or a log.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
