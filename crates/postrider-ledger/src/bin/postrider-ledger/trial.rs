//! One run: it starts everyone, deals the blows, and lets the queue drain.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use parking_lot::Mutex;
use postrider_ledger::{Line, Proxy, resident_mib};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::audit::{self, Report, Sample};
use crate::backend::Backend;
use crate::book::{Book, EVERYONE, Incident, PUBLISHERS, Place, VETERANS, WORKERS};
use crate::child::{LEASE, Part};
use crate::entry::{Entry, QUEUE};
use crate::feed::Feed;
use crate::leftovers;
use crate::options::Options;
use crate::process::Process;
use crate::schedule::{self, Blow, Fault};

/// How long a run waits for anything. RabbitMQ takes three minutes to repeat a hop of a delay.
const PATIENCE: Duration = Duration::from_secs(240);

struct Trial {
    options: Options,
    /// By place, as are the proxies.
    processes: Vec<Process>,
    proxies: Vec<Proxy>,
    backend: Backend,
    book: Arc<Mutex<Book>>,
    feed: Arc<Feed>,
    samples: Vec<Sample>,
}

pub async fn run(options: Options) -> Report {
    let mut trial = Trial::start(options).await;
    let feeding = tokio::spawn(trial.feed.clone().run(trial.book.clone()));
    let feeding = AbortOnDropHandle::new(feeding);
    let ended = trial.deal_blows().await;
    drop(feeding);
    let ended = match ended {
        Ok(()) => trial.drain().await,
        broken_off => broken_off,
    };
    if let Err(cause) = ended {
        return Report::broken_off(cause);
    }
    let dead_letters = trial.dead_letters().await;
    let book = std::mem::take(&mut *trial.book.lock());
    audit::audit(&trial.options, book, &dead_letters, &trial.samples)
}

impl Trial {
    async fn start(options: Options) -> Self {
        let backend = Backend::start(options.backend);
        let book = Arc::new(Mutex::new(Book { seed: options.seed, ..Book::default() }));
        let (processes, proxies, feed, samples) = Default::default();
        let mut trial = Self { options, processes, proxies, backend, book, feed, samples };
        for place in EVERYONE {
            let servers = trial.backend.ports().into_iter().map(|port| format!("127.0.0.1:{port}"));
            trial.proxies.push(Proxy::start(servers).await);
            let process = trial.start_process(place).await;
            trial.processes.push(process);
        }
        trial
    }

    async fn start_process(&self, place: Place) -> Process {
        let is_worker = WORKERS.contains(&place);
        let mut ports = self.proxies[place].ports.clone();
        // Each starts at another node of a cluster.
        let first = place % ports.len().max(1);
        ports.rotate_left(first);
        let part = Part {
            name: format!("{} {place}", if is_worker { "worker" } else { "publisher" }),
            is_worker,
            url: self.backend.url(&ports),
            seed: self.options.seed,
            defect: self.options.defect,
            is_verbose: self.options.verbose,
        };
        let (process, desk) = Process::start(&part, place, &self.book).await;
        self.feed.desks.lock()[place] = Some(desk);
        process
    }

    /// Each blow has its share of the messages, and falls in the middle of their flood.
    async fn deal_blows(&mut self) -> Result<(), String> {
        let Options { seed, messages, faults: count, ref only, .. } = self.options;
        let mut faults = if only.is_empty() { Fault::value_variants() } else { only }.to_vec();
        faults.retain(|fault| !fault.needs_server() || !self.backend.nodes.is_empty());
        if faults.is_empty() {
            return Err("the back end can have none of these faults".into());
        }
        for (index, blow) in schedule::plan(seed, &faults, count).into_iter().enumerate() {
            // Asking for the leader takes longer than a flood lasts.
            let strikes_server = (Fault::RestartServer..=Fault::FreezeServer).contains(&blow.fault);
            let leader = if strikes_server { self.backend.leader() } else { 0 };
            let (share, accepted) = (messages / count, self.book.lock().accepted);
            let quota = (share * (index + 1)).max(accepted + share);
            self.feed.quota.store(quota, Ordering::Relaxed);
            self.until("the flood", |book| book.accepted >= quota - share / 2).await?;
            if self.options.verbose {
                eprintln!("fault {index}: {blow:?}");
            }
            self.deal(&blow, leader)
                .await
                .map_err(|cause| format!("fault {index}, {blow:?}: {cause}"))?;
        }
        self.feed.quota.store(messages, Ordering::Relaxed);
        self.until("the flood", |book| book.accepted >= messages).await
    }

    async fn deal(
        &mut self,
        &Blow { fault, ref victims, lasts }: &Blow,
        leader: usize,
    ) -> Result<(), String> {
        let (struck, proxies) = (Instant::now(), &self.proxies[victims.clone()]);
        let mut outage = Duration::ZERO;
        match fault {
            Fault::KillWorker | Fault::KillPublisher => {
                self.processes[victims.start].signal("KILL");
                self.replace(victims.start).await?;
            }
            Fault::RollingRestart => {
                for place in EVERYONE.filter(|place| !VETERANS.contains(place)) {
                    self.replace(place).await?;
                }
            }
            Fault::FreezeWorker | Fault::FreezePublisher => {
                self.processes[victims.start].signal("STOP");
                sleep(lasts).await;
                self.processes[victims.start].signal("CONT");
            }
            Fault::RestartServer | Fault::KillServer => {
                let how = if fault == Fault::KillServer { "kill" } else { "stop" };
                self.backend.nodes[leader].signal(how);
                if self.backend.nodes.len() > 1 {
                    outage = self.resumption().await?;
                }
                self.backend.nodes[leader].start();
            }
            Fault::FreezeServer => {
                self.backend.nodes[leader].signal("freeze");
                sleep(lasts).await;
                self.backend.nodes[leader].signal("thaw");
            }
            Fault::CutLine | Fault::FreezeLine => {
                let line = if fault == Fault::CutLine { Line::Cut } else { Line::Frozen };
                proxies.iter().for_each(|proxy| proxy.set(line));
                sleep(lasts).await;
                proxies.iter().for_each(|proxy| proxy.set(Line::Open));
            }
            Fault::HalfOpenLine => proxies.iter().for_each(Proxy::strand),
        }
        let resumed_after = outage.max(self.resumption().await?);
        let incident = Incident { fault, victims: victims.clone(), during: struck..Instant::now() };
        self.book.lock().incidents.push(incident);
        let memory = VETERANS.map(|place| resident_mib(self.processes[place].id()));
        let connections = VETERANS.map(|place| self.proxies[place].connections() as u64);
        let sample = Sample { fault, resumed_after, memory, connections };
        if self.options.verbose {
            eprintln!("{sample:?}");
        }
        self.samples.push(sample);
        Ok(())
    }

    async fn end(&mut self, place: Place) -> Result<(), String> {
        self.feed.desks.lock()[place] = None;
        self.processes[place].ended().await
    }

    async fn replace(&mut self, place: Place) -> Result<(), String> {
        self.end(place).await?;
        self.processes[place] = self.start_process(place).await;
        Ok(())
    }

    /// How long it is until each publisher has had a new entry accepted, and each worker has run one.
    async fn resumption(&self) -> Result<Duration, String> {
        let (since, new) = (Instant::now(), self.book.lock().lines.len());
        for place in EVERYONE {
            let what = format!("{} to resume", self.processes[place].name);
            self.until(&what, |book| book.reached[place] > new).await?;
        }
        Ok(since.elapsed())
    }

    async fn until(&self, what: &str, holds: impl Fn(&Book) -> bool) -> Result<(), String> {
        let since = Instant::now();
        while !holds(&self.book.lock()) {
            if let Some(process) = self.processes.iter().find(|process| process.has_ended()) {
                return Err(format!("{} has ended unasked", process.name));
            }
            if since.elapsed() > PATIENCE {
                return Err(format!("gave up waiting for {what}"));
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    /// Ends everyone once the server is empty.
    async fn drain(&mut self) -> Result<(), String> {
        for place in PUBLISHERS {
            self.end(place).await?;
        }
        self.emptiness(WORKERS.len()).await?;
        if self.book.lock().backlog > 0 {
            // RabbitMQ's counts are seconds old, so what is missing gets time to show.
            sleep(LEASE).await;
            self.emptiness(WORKERS.len()).await?;
        }
        for place in WORKERS {
            self.end(place).await?;
        }
        self.emptiness(0).await
    }

    /// Waits until the server has nothing but the leases of so many workers.
    async fn emptiness(&self, workers: usize) -> Result<(), String> {
        let since = Instant::now();
        loop {
            match &leftovers::find(&self.backend, workers as i64).await[..] {
                [] => return Ok(()),
                _ if since.elapsed() < PATIENCE => sleep(Duration::from_secs(1)).await,
                left => return Err(format!("left on the server: {}", left.join(", "))),
            }
        }
    }

    async fn dead_letters(&self) -> Vec<audit::DeadLetter> {
        let bus = postrider::connect(self.backend.url(&self.backend.ports())).await;
        let bus = bus.expect("a connection");
        let letters = bus.admin().dead_letters(QUEUE, 0, self.options.messages).await;
        bus.close().await;
        let letters = letters.expect("the dead letters").into_iter();
        letters
            .map(|letter| (bus.decode::<Entry>(&letter).ok(), letter.failure().map(|f| f.reason)))
            .collect()
    }
}
