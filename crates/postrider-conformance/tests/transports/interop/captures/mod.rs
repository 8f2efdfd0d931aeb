//! Checks against what EasyNetQ 8.1.5 was seen to send, declare and accept, if
//! `POSTRIDER_TEST_EASYNETQ` names a folder of such records.

mod messages;
mod orchard;
mod topology;
mod values;

use std::path::PathBuf;

use postrider_conformance::{Suite, Target};
use serde_json::Value;

const FOLDER: &str = "POSTRIDER_TEST_EASYNETQ";

pub fn add_cases(suite: Suite, target: &Target) -> Suite {
    let target = &target.only_if(std::env::var_os(FOLDER).is_some());
    suite
        .case(target, "captured::every_message_is_handled_and_published_alike", messages::publishes)
        .case(target, "captured::what_dotnet_would_misread_is_poison", messages::subscribers)
        .case(target, "captured::requests_go_both_ways", messages::requests)
        .case(target, "captured::each_reply_that_dotnet_reads_is_read_alike", messages::replies)
        .case(target, "captured::each_request_that_dotnet_answers_is_answered", messages::responses)
        .case(target, "captured::a_queue_receives_several_types", messages::receives)
        .case(target, "captured::headers_that_dotnet_would_misread_are_poison", messages::headers)
        .case(target, "captured::errors_are_listed_and_replayed", messages::errors)
        .case(target, "captured::we_declare_first", topology::we_first)
        .case(target, "captured::dotnet_declares_first", topology::dotnet_first)
        .case(target, "captured::body_values_are_ones_that_dotnet_reads", values::bodies)
        .case(target, "captured::header_text_goes_both_ways", values::headers)
}

fn folder() -> PathBuf {
    std::env::var_os(FOLDER).unwrap().into()
}

fn read(name: &str) -> Value {
    std::fs::read_to_string(folder().join(format!("{name}.json"))).unwrap().parse().unwrap()
}

/// The records whose names start so. There is at least one.
fn all(start: &str) -> Vec<Value> {
    let names = std::fs::read_dir(folder())
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let records: Vec<_> = names
        .filter(|name| name.starts_with(start))
        .map(|name| read(name.trim_end_matches(".json")))
        .collect();
    assert!(!records.is_empty(), "no record starts with {start}");
    records
}

fn items(list: &Value) -> &[Value] {
    list.as_array()
        .filter(|items| !items.is_empty())
        .unwrap_or_else(|| panic!("{list} has no items"))
}
