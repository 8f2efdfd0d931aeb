//! The `postrider` command. It uses only the public admin API.

mod dashboard;
mod dead;
mod exit;
mod input;
mod messages;
mod output;
mod publish;
mod session;
mod status;
mod steer;
mod tail;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::session::{Queue, Session};

const EXIT_CODES: &str = "Exit codes:
  0  Done
  1  Failed, done only in part, or declined; for `doctor`, a problem was found
  2  The command line, the URL or the configuration is wrong
  3  The server cannot be reached, or refuses the login
  4  The message, group, queue or binding is not there";

/// Publish, inspect and repair Postrider's messages, on every transport.
#[derive(Parser)]
#[command(name = "postrider", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(flatten)]
    session: Session,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the queues, with what each holds
    Queues {
        /// Only these, also where the server cannot list its queues
        names: Vec<String>,
    },
    /// List the live workers, with their health
    Workers,
    /// List the bindings of queues to exchanges
    Bindings,
    /// Publish a message for each line of a file or of standard input
    Publish(publish::Publish),
    /// Show a queue's messages, and leave them where they are
    Peek(messages::Peek),
    /// Show messages as they arrive
    Tail(tail::Tail),
    /// List, repair, replay and move dead letters
    #[command(subcommand)]
    Dead(dead::Dead),
    /// Have every worker leave a queue alone
    Pause(steer::Pause),
    /// End a pause
    Resume(Queue),
    /// Delete a queue's messages
    Purge(steer::Purge),
    /// Remove a binding
    Unbind(steer::Unbind),
    /// Create the SQL tables, or bring them up to date
    Migrate(steer::Migrate),
    /// Check the server, its settings, the queues and the workers
    Doctor,
    /// Serve the web dashboard
    Dashboard(dashboard::Serve),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { session, command } = Cli::parse();
    let result = run(command, &session).await;
    session.close().await;
    exit::conclude(result)
}

async fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::Queues { names } => status::queues(session, &names).await,
        Command::Workers => status::workers(session).await,
        Command::Bindings => status::bindings(session).await,
        Command::Doctor => status::doctor(session).await,
        Command::Publish(publish) => publish.run(session).await,
        Command::Peek(peek) => peek.run(session).await,
        Command::Tail(tail) => tail.run(session).await,
        Command::Dead(dead) => dead.run(session).await,
        Command::Pause(pause) => pause.run(session).await,
        Command::Resume(queue) => steer::resume(session, queue.required()?).await,
        Command::Purge(purge) => purge.run(session).await,
        Command::Unbind(unbind) => unbind.run(session).await,
        Command::Migrate(migrate) => migrate.run(session).await,
        Command::Dashboard(serve) => serve.run(session).await,
        Command::Completions { shell } => {
            // It would panic on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "postrider", &mut script);
            output::lines(String::from_utf8_lossy(&script).lines())
        }
    }
}
