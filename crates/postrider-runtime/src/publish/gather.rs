//! Gathers publishes while the last round trip is in flight, and sends them together.
//!
//! There is no timer, so a lone message leaves at once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use postrider_core::transport::{Outgoing, Published, Transport};
use postrider_core::{Error, ErrorKind, Result};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::backoff::{CALL_TIMEOUT, within};

/// A batch takes no more once it holds this many messages or bytes.
pub(super) const BATCH_MESSAGES: usize = 2048;
pub(super) const BATCH_BYTES: usize = 4 << 20;

pub(crate) struct Gatherer {
    transport: Arc<dyn Transport>,
    cargo: Cargo,
    line: Mutex<Line>,
    flushers: TaskTracker,
}

/// Which of the transport's calls a message goes by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cargo {
    Messages,
    Replies,
}

#[derive(Default)]
struct Line {
    jobs: VecDeque<Job>,
    next_ticket: u64,
    flushing: bool,
    closed: bool,
}

struct Job {
    ticket: u64,
    messages: Vec<Outgoing>,
    reply: oneshot::Sender<Answers>,
}

/// The messages, handed back for another try, and the result of each.
type Answers = (Vec<Outgoing>, Vec<Result<Published>>);

/// No answer came in time.
pub(super) struct Late {
    pub was_sent: bool,
}

impl Gatherer {
    pub fn new(transport: Arc<dyn Transport>, cargo: Cargo) -> Arc<Self> {
        Arc::new(Self { transport, cargo, line: Mutex::default(), flushers: TaskTracker::new() })
    }

    /// Tries once to publish the messages.
    pub(super) async fn send(
        self: &Arc<Self>,
        messages: Vec<Outgoing>,
        limit: Duration,
    ) -> Result<Answers, Late> {
        let (reply, answers) = oneshot::channel();
        let (ticket, was_flushing) = {
            let mut line = self.line.lock();
            if line.closed {
                let answers = vec![Err(Error::closed()); messages.len()];
                return Ok((messages, answers));
            }
            let ticket = line.next_ticket;
            line.next_ticket += 1;
            line.jobs.push_back(Job { ticket, messages, reply });
            (ticket, std::mem::replace(&mut line.flushing, true))
        };
        if !was_flushing {
            self.flushers.spawn(Flusher { gatherer: self.clone(), finished: false }.run());
        }
        let mut waiting = Waiting { gatherer: self, ticket: Some(ticket) };
        match timeout(limit, answers).await {
            Ok(Ok(answers)) => {
                waiting.ticket = None;
                Ok(answers)
            }
            _ => Err(Late { was_sent: !waiting.withdraw() }),
        }
    }

    /// Refuses new publishes, and waits for the others.
    pub async fn close(&self) {
        self.line.lock().closed = true;
        self.flushers.close();
        self.flushers.wait().await;
    }

    /// The jobs for the next round trip. If there are none, the flusher is marked as gone.
    fn next_jobs(&self) -> Vec<Job> {
        let mut line = self.line.lock();
        let (mut jobs, mut messages, mut bytes) = (Vec::new(), 0, 0);
        while messages < BATCH_MESSAGES && bytes < BATCH_BYTES {
            let Some(job) = line.jobs.pop_front() else { break };
            messages += job.messages.len();
            bytes += job.messages.iter().map(|message| message.envelope.size()).sum::<usize>();
            jobs.push(job);
        }
        line.flushing = !jobs.is_empty();
        jobs
    }

    async fn flush(&self, mut jobs: Vec<Job>) {
        let counts: Vec<_> = jobs.iter().map(|job| job.messages.len()).collect();
        // Envelopes are large to move, so the first job's stay where they are.
        let [Job { messages: batch, .. }, others @ ..] = &mut jobs[..] else { return };
        batch.reserve(counts[1..].iter().sum());
        others.iter_mut().for_each(|job| batch.append(&mut job.messages));
        let mut results = self.publish(batch).await.into_iter();
        let mut behind = batch.drain(counts[0]..);
        for (job, count) in others.iter_mut().zip(&counts[1..]) {
            job.messages.extend(behind.by_ref().take(*count));
        }
        drop(behind);
        for (Job { messages, reply, .. }, count) in jobs.into_iter().zip(counts) {
            // A caller that has gone needs no answer.
            let _ = reply.send((messages, results.by_ref().take(count).collect()));
        }
    }

    async fn call(&self, batch: &[Outgoing]) -> Result<Vec<Result<Published>>> {
        match self.cargo {
            Cargo::Messages => self.transport.publish(batch).await,
            Cargo::Replies => {
                self.transport.reply(batch).await.map(|()| vec![Ok(Published::Stored); batch.len()])
            }
        }
    }

    /// A batch that is refused as a whole is halved until the bad message fails alone.
    async fn publish(&self, batch: &[Outgoing]) -> Vec<Result<Published>> {
        let mut results = Vec::with_capacity(batch.len());
        let mut parts = vec![batch];
        while let Some(part) = parts.pop() {
            let error = match within(CALL_TIMEOUT, self.call(part)).await {
                Ok(answers) if answers.len() == part.len() => {
                    results.extend(answers);
                    continue;
                }
                Ok(_) => {
                    let cause = "the transport did not answer once for each message";
                    Error::new(ErrorKind::Refused, cause).with_unknown_outcome()
                }
                Err(error) => error,
            };
            let may_be_one = matches!(error.kind(), ErrorKind::Refused | ErrorKind::TooLarge);
            if may_be_one && part.len() > 1 && !error.is_outcome_unknown() {
                let (front, back) = part.split_at(part.len() / 2);
                parts.extend([back, front]);
            } else {
                results.extend(std::iter::repeat_n(Err(error), part.len()));
            }
        }
        results
    }
}

/// The task that sends batches, for as long as there are any.
struct Flusher {
    gatherer: Arc<Gatherer>,
    finished: bool,
}

impl Flusher {
    async fn run(mut self) {
        loop {
            let jobs = self.gatherer.next_jobs();
            if jobs.is_empty() {
                return self.finish();
            }
            let is_crowded = jobs.len() > 1;
            self.gatherer.flush(jobs).await;
            if is_crowded {
                // The callers that were just woken are about to publish again.
                tokio::task::yield_now().await;
            }
        }
    }

    fn finish(&mut self) {
        self.finished = true;
    }
}

// A flusher dies early if its runtime is shut down. The bus may live on, in another.
impl Drop for Flusher {
    fn drop(&mut self) {
        if self.finished {
            return;
        }
        let mut line = self.gatherer.line.lock();
        line.flushing = false;
        for Job { messages, reply, .. } in line.jobs.drain(..) {
            let answers = vec![Err(Error::unavailable("the sending task stopped")); messages.len()];
            let _ = reply.send((messages, answers));
        }
    }
}

/// Takes a job out of the line when its caller stops waiting.
struct Waiting<'a> {
    gatherer: &'a Gatherer,
    ticket: Option<u64>,
}

impl Waiting<'_> {
    /// Whether the job was still in the line, and so never sent.
    fn withdraw(&mut self) -> bool {
        let Some(ticket) = self.ticket.take() else { return false };
        let mut line = self.gatherer.line.lock();
        let place = line.jobs.binary_search_by_key(&ticket, |job| job.ticket);
        place.is_ok_and(|place| line.jobs.remove(place).is_some())
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.withdraw();
    }
}
