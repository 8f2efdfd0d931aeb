//! Finds a misspelled key where serde does not tell the fields: it is one whose respelling changes
//! what the body is understood as.

use std::collections::HashMap;

use heck::{ToLowerCamelCase, ToSnakeCase, ToUpperCamelCase};
use serde_json::{Map, Value};

use super::keys::{are_alike, letters};

/// How a key that was passed over may have been meant, given the fields that are written and absent.
type Guess = fn(&str, &HashMap<String, &String>) -> Option<String>;

/// A field that is left out when it is empty does not show in what is written, so its style is tried.
const GUESSES: [Guess; 4] = [
    |key, absent| absent.get(&String::from_iter(letters(key))).map(|field| (*field).clone()),
    |key, _| Some(key.to_upper_camel_case()),
    |key, _| Some(key.to_lower_camel_case()),
    |key, _| Some(key.to_snake_case()),
];

/// The key and its field. `understood` decodes a body, and encodes it again.
pub fn lost_key(
    given: &Value,
    understood: impl Fn(&Value) -> Option<Value>,
) -> Option<(String, String)> {
    let written = understood(given)?;
    GUESSES.into_iter().find_map(|guess| {
        let attempt = |most| {
            let (mut respelled, mut changes) = (given.clone(), Vec::new());
            respell(&mut respelled, &written, guess, most, &mut changes);
            let differs = !changes.is_empty() && understood(&respelled).as_ref() != Some(&written);
            changes.last().filter(|_| differs).map(|last| (changes.len(), last.clone()))
        };
        // The first change that makes a difference is the one to name.
        let (count, _) = attempt(usize::MAX)?;
        let harmless = Vec::from_iter(1..count).partition_point(|most| attempt(*most).is_none());
        attempt(harmless + 1).map(|(_, change)| change)
    })
}

/// Makes up to `most` changes, and notes each.
fn respell(
    given: &mut Value,
    written: &Value,
    guess: Guess,
    most: usize,
    changes: &mut Vec<(String, String)>,
) {
    match (given, written) {
        (Value::Array(given), Value::Array(written)) => {
            for (given, written) in given.iter_mut().zip(written) {
                respell(given, written, guess, most, changes);
            }
        }
        (Value::Object(given), Value::Object(written)) => {
            for (key, field) in guesses(given, written, guess) {
                if changes.len() < most && !given.contains_key(&field) {
                    let value = given.remove(&key).unwrap_or_default();
                    given.insert(field.clone(), value);
                    changes.push((key, field));
                }
            }
            for (key, given) in given {
                written
                    .get(key)
                    .into_iter()
                    .for_each(|written| respell(given, written, guess, most, changes));
            }
        }
        _ => {}
    }
}

fn guesses(
    given: &Map<String, Value>,
    written: &Map<String, Value>,
    guess: Guess,
) -> Vec<(String, String)> {
    let absent = written.keys().filter(|field| !given.contains_key(*field));
    let absent = absent.map(|field| (letters(field).collect(), field)).collect();
    let guessed = given.keys().filter_map(|key| {
        let field = guess(key, &absent).filter(|field| field != key && are_alike(field, key))?;
        // A map keeps each key as it is, also one that a field beside it should have had.
        (!written.contains_key(key) || written.contains_key(&field)).then(|| (key.clone(), field))
    });
    guessed.collect()
}
