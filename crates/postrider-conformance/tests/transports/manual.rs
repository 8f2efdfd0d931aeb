//! Checks the manual's table of what each transport can do.

use postrider_conformance::{Fixture, Suite, Target};

const PAGE: &str = include_str!("../../../../docs/transports.md");

pub fn add_case(suite: Suite, target: &Target) -> Suite {
    suite.case(target, "the_manual_says_what_it_can_do", check)
}

async fn check(fx: Fixture) {
    let (transport, can) = (fx.bus.transport(), fx.bus.transport().capabilities());
    let table = PAGE.lines().filter(|line| line.starts_with("| "));
    let mut rows = table.map(|line| line.split('|').map(str::trim).collect::<Vec<_>>());
    let scheme = fx.url.split(':').next().unwrap();
    let is_ours = |head: &&str| head.split('`').nth(1).is_some_and(|name| scheme.starts_with(name));
    let column = rows.next().unwrap().iter().position(is_ours).unwrap();
    let said: Vec<_> =
        rows.map(|row| (row[1].split(['[', ']', ' ', ',']).nth(1).unwrap(), row[column])).collect();
    let actual = [
        ("Durable", can.durable),
        ("Priorities", can.priorities),
        ("Requests", can.replies),
        ("Unique", can.unique),
        ("Dequeue", can.columns),
        ("SQL", transport.transactions().is_some()),
        ("Browsing", can.quiet_browsing),
        ("Queue", can.queue_arguments),
    ];
    assert_eq!(said, actual.map(|(row, has)| (row, if has { "yes" } else { "no" })));
    assert!(can.exchanges && transport.admin().is_some());
}
