//! The names of .NET types, as EasyNetQ writes them.

use crate::quoted;

/// The exchange of EasyNetQ's requests and replies.
pub const RPC_EXCHANGE: &str = "easy_net_q_rpc";

/// How deeply generic classes may nest. A name that AMQP can carry has no room for more.
const MAX_DEPTH: usize = 32;

/// What all spellings of one type have in common: .NET minds neither spaces, nor an assembly's case or
/// version. The legacy form, `Namespace.Class:Assembly`, is a spelling too.
pub fn identity(name: &str) -> Result<String, String> {
    read(name, 0).map_err(|fault| {
        format!(
            "invalid .NET type name {}: {fault}; write `Namespace.Class, Assembly`",
            quoted(name)
        )
    })
}

/// Checks that a name is in the one spelling by which EasyNetQ names its exchanges and queues.
pub fn check(name: &str) -> Result<(), String> {
    identity(name)?;
    let is_spaced =
        !name.replace("],[", "").replace(", ", "").contains([',', ' ']) && !name.contains('=');
    match is_spaced {
        true => Ok(()),
        false => Err(format!(
            "EasyNetQ names its exchanges and queues by the exact form `Namespace.Class, Assembly`, with one space and no version; {} differs",
            quoted(name)
        )),
    }
}

fn read(name: &str, depth: usize) -> Result<String, &'static str> {
    let is_word = |word: &str| {
        !word.is_empty()
            && word.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter))
    };
    let name = name.trim();
    let (class, rest) = name.split_at(name.find(['[', ',', ':']).ok_or("it has no assembly")?);
    let mut arity = 0_usize;
    for part in class.trim_end().split(['.', '+']) {
        let (word, count) = part.split_once('`').unwrap_or((part, "0"));
        arity += usize::from(
            count
                .parse::<u8>()
                .ok()
                .filter(|_| is_word(word))
                .ok_or("its class is not words between `.` and `+`")?,
        );
    }
    let (mut arguments, mut rest) = (Vec::new(), rest);
    while arguments.len() < arity && depth < MAX_DEPTH {
        let opening = if arguments.is_empty() { "[[" } else { ",[" };
        let inner = rest.strip_prefix(opening).ok_or(
            "a generic class needs each argument, as in Box`1[[Namespace.Item, Assembly]]",
        )?;
        let mut open = 1;
        let end = inner.find(|letter| {
            open += i32::from(letter == '[') - i32::from(letter == ']');
            open == 0
        });
        let (argument, after) = inner.split_at(end.ok_or("a `[` is not closed")?);
        arguments.push(read(argument, depth + 1)?);
        rest = &after[1..];
    }
    if arity > 0 {
        rest = rest.strip_prefix(']').ok_or("its arguments are not as many as its `` ` `` says")?;
    }
    let (element, assembly) = rest.split_once([',', ':']).ok_or("it has no assembly")?;
    let mut parts = assembly.split(',').map(str::trim);
    let assembly = parts.next().unwrap_or_default();
    if !element.replace("[]", "").is_empty() {
        return Err("it has arguments, but no `` ` `` with their number");
    }
    if !assembly.split('.').all(is_word) || !parts.all(|part| part.contains('=')) {
        return Err("its assembly is not words between dots");
    }
    let (class, arguments) = (class.trim_end(), arguments.join(";"));
    Ok(format!("{class}[{arguments}]{element},{}", assembly.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_grows_in_step_with_its_name() {
        let name = (0..12).fold("A,A".to_owned(), |inner, _| format!("A`1[[{inner}]],A"));
        assert!(identity(&name).unwrap().len() <= name.len());
    }

    #[test]
    fn spellings_of_one_type_are_told_from_other_types() {
        let boxed = identity("Shop.Box`1[[Shop.Cart+Item, Shop]], Shop").unwrap();
        assert_eq!(
            identity("Shop.Box`1[[Shop.Cart+Item, shop, Version=1.0.0.0]],SHOP, Culture=neutral")
                .unwrap(),
            boxed
        );
        assert_ne!(identity("Shop.Box`1[[Shop.Cart+item, Shop]], Shop").unwrap(), boxed);
        assert_eq!(identity("Shop.Order:Shop"), identity("Shop.Order, Shop"));
        assert_ne!(identity("Shop.Order[], Shop"), identity("Shop.Order, Shop"));
        assert_eq!(
            check("Shop.Pair`2[[System.String, System.Private.CoreLib],[Shop.Id, Shop]], Shop"),
            Ok(())
        );
    }

    #[test]
    fn a_malformed_name_is_refused_with_its_cause() {
        for (name, cause) in [
            ("Shop.Order", "no assembly"),
            ("Shop..Order, Shop", "its class"),
            ("Shop.Box<Item>, Shop", "its class"),
            ("Shop.Order, ", "its assembly"),
            ("Shop.Box`1, Shop", "needs each argument"),
            ("Shop.Box`1[[A.B, C],[A.B, C]], Shop", "not as many"),
            ("Shop.Box[[A.B, C]], Shop", "no `` ` ``"),
            ("Shop.Box`1[[A.B, C, Shop", "not closed"),
            ("Shop.Order,Shop", "one space"),
            ("Shop.Order, Shop, Version=1.0.0.0", "no version"),
        ] {
            assert!(check(name).unwrap_err().contains(cause), "{name}: {:?}", check(name));
        }
    }
}
