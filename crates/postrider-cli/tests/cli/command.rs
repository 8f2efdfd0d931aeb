//! Runs the command.

use std::process::Stdio;

use postrider_conformance::{Fixture, soon};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// With no URL and no variables.
pub fn bare(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_postrider"));
    command.args(arguments).env_clear().kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn command(fx: &Fixture, arguments: &[&str]) -> Command {
    let mut command = bare(arguments);
    command.env("POSTRIDER_URL", &fx.url);
    command
}

pub async fn feed(command: &mut Command, input: &[u8]) -> Ran {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    // It may end without reading everything.
    let writing = async move { drop(stdin.write_all(input).await) };
    let ((), output) =
        soon("the command", async { tokio::join!(writing, child.wait_with_output()) }).await;
    let output = output.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap(), out, err }
}

pub async fn run(fx: &Fixture, arguments: &[&str]) -> Ran {
    feed(&mut command(fx, arguments), b"").await
}

/// What a command prints with `--json`, which must succeed.
pub async fn json(fx: &Fixture, arguments: &[&str]) -> Value {
    let ran = run(fx, &[arguments, &["--json"]].concat()).await;
    assert_eq!(ran.code, 0, "{ran:?}");
    serde_json::from_str(&ran.out).unwrap()
}

/// Waits for the line that has this text.
pub async fn line_with(text: &str, output: impl AsyncRead + Unpin) -> String {
    let mut lines = BufReader::new(output).lines();
    loop {
        let line = soon(text, lines.next_line())
            .await
            .unwrap()
            .unwrap_or_else(|| panic!("no line has {text:?}"));
        if line.contains(text) {
            return line;
        }
    }
}

/// Serves the dashboard on a free port, until the child is dropped.
pub async fn serve(fx: &Fixture, more: &[&str]) -> (Child, String) {
    let mut child =
        command(fx, &[&["dashboard", "--listen", "127.0.0.1:0"], more].concat()).spawn().unwrap();
    let line = line_with("http://", child.stdout.as_mut().unwrap()).await;
    (child, line.rsplit(' ').next().unwrap().into())
}

impl Ran {
    #[track_caller]
    pub fn failed(&self, code: i32, cause: &str) {
        assert!(self.code == code && self.err.contains(cause), "{self:?}");
    }
}
