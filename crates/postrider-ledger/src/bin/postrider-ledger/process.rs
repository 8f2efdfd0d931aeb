//! A child, as the parent sees it.

use std::process::Stdio;
use std::sync::Arc;

use parking_lot::Mutex;
use postrider_conformance::soon;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::book::{Book, Place};
use crate::child::{Order, PART, Part};

/// Takes a publisher's orders. Its process ends in good order once this is dropped.
pub type Desk = mpsc::UnboundedSender<Order>;

pub struct Process {
    pub name: String,
    child: Child,
    recording: JoinHandle<()>,
}

impl Process {
    /// Returns once it is at work.
    pub async fn start(part: &Part, place: Place, book: &Arc<Mutex<Book>>) -> (Self, Desk) {
        let mut child = Command::new(std::env::current_exe().expect("this program"))
            .env(PART, serde_json::to_string(part).expect("a part"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("a child process");
        let (desk, orders) = mpsc::unbounded_channel();
        tokio::spawn(pass_on(orders, child.stdin.take().expect("its input")));
        let mut lines = BufReader::new(child.stdout.take().expect("its output")).lines();
        let book = book.clone();
        // The last line of a process that was killed may be cut short.
        let note = move |line: String| {
            serde_json::from_str(&line).into_iter().for_each(|said| book.lock().note(place, said));
        };
        note(soon(&part.name, lines.next_line()).await.ok().flatten().expect("a child's start"));
        let recording = tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                note(line);
            }
        });
        (Self { name: part.name.clone(), child, recording }, desk)
    }

    pub fn id(&self) -> u32 {
        self.child.id().expect("a running child")
    }

    pub fn has_ended(&self) -> bool {
        self.recording.is_finished()
    }

    pub fn signal(&self, name: &str) {
        let id = self.id().to_string();
        postrider_ledger::run(std::process::Command::new("kill").args(["-s", name, &id]));
    }

    /// Waits for its end and its last line. Fails if it ended with an error of its own.
    pub async fn ended(&mut self) -> Result<(), String> {
        let status = soon(&self.name, self.child.wait()).await.expect("its status");
        (&mut self.recording).await.expect("its records");
        match status.code() {
            None | Some(0) => Ok(()),
            Some(_) => Err(format!("{} ended with {status}", self.name)),
        }
    }
}

async fn pass_on(mut orders: mpsc::UnboundedReceiver<Order>, mut input: ChildStdin) {
    while let Some(order) = orders.recv().await {
        let line = serde_json::to_string(&order).expect("an order") + "\n";
        if input.write_all(line.as_bytes()).await.is_err() {
            return;
        }
    }
}
