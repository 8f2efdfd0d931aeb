use std::fmt::Debug;

use chrono::{DateTime, FixedOffset, NaiveDateTime, TimeDelta};
use postrider::easynetq::{from_header, to_header};
use postrider::{Envelope, HeaderValue, Message, Uuid};
use postrider_conformance::Fixture;
use serde_json::Value;

use super::super::peer::text;
use super::orchard::{Grade, HarvestReport};
use super::{items, read};

/// Each value that we can read is written again as one that .NET was seen to read or to write.
pub async fn bodies(_: Fixture) {
    let (accepts, whole) = (read("accepts"), read("publish-all-types"));
    let (cases, parse) =
        (items(&accepts["body_values"]), |json: &Value| text(json).parse::<Value>().unwrap());
    for case in cases {
        let (member, mut body, mut envelope) =
            (text(&case["member"]), parse(&whole["body"]), Envelope::default());
        body[member] = "@".into();
        envelope.body = body.to_string().replace("\"@\"", text(&case["json"])).into();
        let report = match HarvestReport::decode(&envelope) {
            Ok(report) => report,
            Err(error) => {
                let is_misread =
                    ["99", "{\"name\":\"East\",\"row\":3}"].contains(&text(&case["json"]));
                assert!(case["outcome"] != "handled" || is_misread, "{case}: {error}");
                assert!(
                    error.to_string().contains(if member == "Nested" { "`Name`" } else { member }),
                    "{case}: {error}"
                );
                continue;
            }
        };
        report.encode(&mut envelope).unwrap();
        let ours = serde_json::from_slice::<Value>(&envelope.body).unwrap()[member].take();
        let is_same = |theirs: &Value| {
            let instant = |time: &Value| {
                time.as_str()?
                    .parse::<DateTime<FixedOffset>>()
                    .ok()
                    .or_else(|| format!("{}Z", time.as_str()?).parse().ok())
            };
            *theirs == ours
                || ours.is_number() && theirs.as_f64() == ours.as_f64()
                || instant(&ours).is_some() && instant(theirs) == instant(&ours)
        };
        let refused =
            cases.iter().filter(|other| other["member"] == member && other["outcome"] != "handled");
        assert!(refused.into_iter().all(|other| parse(&other["json"]) != ours), "{case}: {ours}");
        if case["outcome"] == "handled" && member != "List" {
            assert!(is_same(&parse(&case["handler_saw"])), "{case}: {ours}");
        }
    }
}

pub async fn headers(_: Fixture) {
    let table = read("header-text");
    let clock = |shown: &str| shown[..27].parse::<NaiveDateTime>().unwrap();
    let span = |shown: &str| {
        let numbers: Vec<i64> = shown
            .trim_start_matches('-')
            .split(['.', ':'])
            .map(|digits| digits.parse().unwrap())
            .collect();
        let first = usize::from(shown.split(':').next().unwrap().contains('.'));
        let seconds = numbers[0] * 86_400 * first as i64
            + numbers[first] * 3600
            + numbers[first + 1] * 60
            + numbers[first + 2];
        (TimeDelta::seconds(seconds)
            + TimeDelta::nanoseconds(numbers.get(first + 3).unwrap_or(&0) * 100))
            * if shown.starts_with('-') { -1 } else { 1 }
    };
    check(&table, "string", |shown| Some(shown.to_owned()));
    check(&table, "int", |shown| shown.parse::<i32>().ok());
    check(&table, "int?", |shown| Some(shown.parse::<i32>().ok()));
    check(&table, "long", |shown| shown.parse::<i64>().ok());
    check(&table, "double", |shown| shown.parse::<f64>().ok());
    check(&table, "bool", |shown| shown.parse::<bool>().ok());
    check(&table, "Guid", |shown| shown.parse::<Uuid>().ok());
    check(&table, "enum", |shown| Grade::from_header(&shown.split(' ').next()?.into()).ok());
    check(&table, "TimeSpan", |shown| Some(span(shown)));
    check(&table, "DateTime", |shown| Some(clock(shown)));
    check(&table, "DateTimeOffset", |shown| shown.parse::<DateTime<FixedOffset>>().ok());
}

/// `value` makes ours of what .NET shows, unless our type has no such value.
fn check<T: HeaderValue + Debug>(table: &Value, kind: &str, value: impl Fn(&str) -> Option<T>) {
    let written = items(&table["write"]).iter().filter(|row| row["type"] == kind);
    let written: Vec<_> =
        written.filter_map(|row| Some((row, value(text(&row["value"]))?))).collect();
    let shown = |value: &T| format!("{value:?}");
    let reread = |text: &str| {
        shown(&from_header(&text.into()).unwrap_or_else(|cause| panic!("{kind} {text:?}: {cause}")))
    };
    assert!(!written.is_empty(), "{kind}");
    for (row, value) in written {
        let ours = to_header(&value).unwrap().unwrap().to_string();
        assert_eq!(reread(&ours), shown(&value), "{row}");
        // Where .NET's own text drops a fraction, or is empty, ours keeps the value.
        assert!(
            ours == row["text"] || reread(text(&row["text"])) != shown(&value) || row["text"] == "",
            "{row}: {ours}"
        );
    }
    let accepted =
        items(&table["read"]).iter().filter(|row| row["type"] == kind && row["accepted"] == true);
    // .NET rounds to its ticks, and we keep all nine digits.
    for row in accepted.filter(|row| !text(&row["text"]).contains(".123456789")) {
        match value(row["value"].as_str().unwrap_or_default()) {
            Some(value) => assert_eq!(reread(text(&row["text"])), shown(&value), "{row}"),
            None => assert!(from_header::<T>(&text(&row["text"]).into()).is_err(), "{row}"),
        }
    }
}
