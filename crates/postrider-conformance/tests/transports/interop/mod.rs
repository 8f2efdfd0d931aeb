//! Living beside EasyNetQ and RabbitEx.

mod captures;
mod easynetq;
mod peer;
mod rabbitex;

use postrider_conformance::{Suite, Target};

pub fn add_cases(suite: Suite, target: &Target) -> Suite {
    captures::add_cases(suite, target)
        .case(target, "easynetq::a_queue_is_shared_with_retries_and_delays", easynetq::shared_queue)
        .case(
            target,
            "easynetq::a_sent_message_finds_a_queue_that_dotnet_can_declare",
            easynetq::send,
        )
        .case(target, "easynetq::a_dotnet_caller_gets_replies_and_faults", easynetq::responder)
        .case(target, "easynetq::a_dotnet_responder_is_asked", easynetq::requester)
        .case(
            target,
            "easynetq::failures_go_to_the_error_queue_and_come_back",
            easynetq::error_queue,
        )
        .case(target, "rabbitex::text_and_structs_go_both_ways", rabbitex::both_ways)
        .case(
            target,
            "rabbitex::failures_are_answered_once_on_the_error_route",
            rabbitex::error_route,
        )
}
