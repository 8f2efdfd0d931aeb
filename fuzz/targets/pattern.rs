//! The matcher, the router and the stored form of a pattern all agree with the rule's definition.
#![no_main]

use postrider_core::transport::Router;
use postrider_core::{Destination, Route};
use postrider_syntax::subject::{HOLE, can_match, check, matches, normalize, words};

/// After each word of the pattern, `reached[n]` is whether it can have taken `n` of the subject's.
fn by_definition(pattern: &str, subject: &str) -> bool {
    let subject: Vec<_> = words(subject).collect();
    let mut reached: Vec<_> = (0..=subject.len()).map(|taken| taken == 0).collect();
    for wanted in words(pattern) {
        let reaches = |taken: usize| match wanted {
            "#" => reached[..=taken].contains(&true),
            _ => taken > 0 && reached[taken - 1] && (wanted == "*" || wanted == subject[taken - 1]),
        };
        reached = (0..reached.len()).map(reaches).collect();
    }
    reached[subject.len()]
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((subject, patterns)) = text.split_once('\n') else { return };
    if text.split('\n').any(|line| check("line", line).is_err()) {
        return;
    }
    let (mut router, mut expected) = (Router::default(), Vec::new());
    for (queue, pattern) in ('a'..='z').zip(patterns.split('\n')) {
        let is_match = by_definition(pattern, subject);
        assert_eq!(matches(pattern, subject), is_match);
        assert_eq!(matches(&normalize(pattern), subject), is_match);
        // A template that the subject could have come from.
        assert!(can_match(pattern, &subject.replacen('a', &HOLE.to_string(), 3)) || !is_match);
        router.bind("exchange", pattern, &queue.to_string());
        expected.extend(is_match.then(|| queue.to_string()));
    }
    let destination = Destination::Exchange("exchange".into());
    let route = Route { destination, subject: subject.into() };
    assert_eq!(Vec::from_iter(router.queues(&route).iter().map(|q| q.to_string())), expected);
});
