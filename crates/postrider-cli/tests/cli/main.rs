//! Runs the `postrider` command as a user would, and its dashboard in Chromium.

mod browser;
mod command;
mod dashboard;
mod dead;
mod guards;
mod publish;
mod shop;
mod status;

use std::process::ExitCode;

use postrider_conformance::{Suite, Target};

fn main() -> ExitCode {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a temporary folder");
    let sqlite =
        Target::new("sqlite", Some(format!("sqlite://{}/bus.db", folder.path().display())));
    let server = |name: &'static str| {
        Target::new(name, std::env::var(format!("POSTRIDER_TEST_{}_URL", name.to_uppercase())).ok())
    };

    let (mut suite, has_browser) = (Suite::new(), browser::is_installed());
    for target in
        [sqlite.clone(), server("postgres"), server("mysql"), server("redis"), server("amqp")]
    {
        suite = suite
            .case(&target, "a_file_is_published_with_its_options", publish::with_options)
            .case(&target, "queues_are_shown_paused_and_purged", status::steering)
            .case(
                &target,
                "an_exchange_is_followed_and_left_as_it_was",
                status::tail_of_an_exchange,
            )
            .case(&target, "dead_letters_are_exported_deleted_and_imported_whole", dead::round_trip)
            .heavy_case(
                &target.only_if(has_browser),
                "two_failures_are_found_repaired_and_replayed",
                dashboard::on_call,
            );
    }
    suite
        .case(&sqlite, "a_file_may_be_saved_in_any_usual_way", publish::as_people_save_it)
        .case(&sqlite, "a_bad_line_is_named_with_what_was_published", publish::bad_lines)
        .case(&sqlite, "columns_come_from_options_and_fields", publish::columns)
        .case(&sqlite, "a_queue_is_followed", status::tail_of_a_queue)
        .case(&sqlite, "a_poison_folder_is_imported", dead::poison_folder)
        .case(&sqlite, "one_letter_is_shown_edited_and_replayed", dead::editing)
        .case(&sqlite, "a_new_body_goes_to_one_of_the_letters_with_an_id", dead::namesakes)
        .case(&server("amqp"), "easynetqs_error_queue_is_listed_and_replayed", dead::error_queue)
        .case(&sqlite, "reading_creates_nothing", guards::reading_creates_nothing)
        .case(
            &sqlite,
            "the_url_comes_from_an_option_a_variable_or_a_file",
            guards::sources_of_the_url,
        )
        .case(&sqlite, "no_message_steers_the_terminal", guards::control_characters)
        .case(&sqlite, "a_closed_pipe_ends_it_quietly", guards::closed_pipe)
        .case(&sqlite, "the_dashboard_refuses_strangers", guards::dashboard_access)
        .case(&sqlite, "a_mounted_dashboard_answers_at_its_hosts", guards::mounted_dashboard)
        .heavy_case(
            &sqlite.only_if(has_browser),
            "the_page_asks_for_its_token_and_shows_markup_as_text",
            dashboard::hostile_content,
        )
        .run()
}
