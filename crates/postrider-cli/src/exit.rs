//! How the command ends.

use std::process::ExitCode;
use std::{fmt, io};

use postrider::ErrorKind;

use crate::output;

/// An error with an exit code of its own.
#[derive(Debug)]
pub struct Exit(u8, String);

impl Exit {
    pub fn usage(cause: impl fmt::Display) -> anyhow::Error {
        Self(2, cause.to_string()).into()
    }

    pub fn not_found(cause: impl fmt::Display) -> anyhow::Error {
        Self(4, cause.to_string()).into()
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Exit {}

pub fn conclude(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    output::note(format_args!("error: {error:#}"));
    let code = match (error.downcast_ref(), error.downcast_ref().map(postrider::Error::kind)) {
        (Some(Exit(code, _)), _) => *code,
        (_, Some(ErrorKind::Invalid)) => 2,
        (_, Some(ErrorKind::Unavailable | ErrorKind::Denied)) => 3,
        _ => 1,
    };
    code.into()
}

/// Completes on the signals that end a program politely. They are caught from this call on.
#[cfg(unix)]
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate, mut hangup) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    );
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hangup.recv() => {} }
    })
}

#[cfg(not(unix))]
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}
