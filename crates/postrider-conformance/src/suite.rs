use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::Arc;

use futures_util::future::{BoxFuture, LocalBoxFuture};
use libtest_mimic::{Arguments, Trial};
use postrider::Bus;
use postrider::transport::Capabilities;
use tokio::runtime::{Builder, Runtime};

use crate::cases::{self, Case};
use crate::tap::Defect;
use crate::{Fixture, child};

/// The panics of threads with this name are what their test is looking for.
const EXPECTING_FAILURE: &str = "expecting-failure";

type Connect = Arc<dyn Fn(String) -> BoxFuture<'static, postrider::Result<Bus>> + Send + Sync>;

/// A transport to test, and the server to test it on.
#[derive(Clone)]
pub struct Target {
    pub(crate) name: &'static str,
    pub(crate) url: Option<String>,
    pub(crate) connect: Connect,
}

impl Target {
    /// Each case adds a `namespace` of its own to the URL. With no URL, all show as ignored.
    pub fn new(name: &'static str, url: Option<String>) -> Self {
        Self { name, url, connect: Arc::new(|url| Box::pin(postrider::connect(url))) }
    }

    /// Sets how a URL becomes a bus.
    #[must_use]
    pub fn connect_with<F>(mut self, connect: fn(String) -> F) -> Self
    where
        F: Future<Output = postrider::Result<Bus>> + Send + 'static,
    {
        self.connect = Arc::new(move |url| Box::pin(connect(url)));
        self
    }

    /// The same target, whose tests show as ignored unless they `can_run`.
    #[must_use]
    pub fn only_if(&self, can_run: bool) -> Self {
        Self { url: self.url.clone().filter(|_| can_run), ..self.clone() }
    }

    fn capabilities(&self) -> Option<Capabilities> {
        self.url.as_ref()?;
        Some(runtime("test").block_on(async {
            let fixture = Fixture::open(self.clone()).await;
            fixture.bus.close().await;
            fixture.bus.transport().capabilities()
        }))
    }
}

/// The tests of one test program.
#[derive(Default)]
#[must_use]
pub struct Suite {
    targets: Vec<Target>,
    others: Vec<Trial>,
    loners: Vec<Trial>,
}

impl Suite {
    /// A suite with nothing to test yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs every case that the target's capabilities call for.
    pub fn target(mut self, target: Target) -> Self {
        self.targets.push(target);
        self
    }

    /// Adds a test that is particular to one transport.
    pub fn case<F: Future<Output = ()> + 'static>(
        mut self,
        target: &Target,
        name: &str,
        run: fn(Fixture) -> F,
    ) -> Self {
        self.others.push(trial(target, name, move |fixture| Box::pin(run(fixture))));
        self
    }

    /// Adds a test that would slow the others down. Those run last, one at a time.
    pub fn heavy_case<F: Future<Output = ()> + 'static>(
        mut self,
        target: &Target,
        name: &str,
        run: fn(Fixture) -> F,
    ) -> Self {
        self.loners.push(trial(target, name, move |fixture| Box::pin(run(fixture))));
        self
    }

    /// Adds a test that the suite notices when `target` is broken on purpose.
    pub fn catches(mut self, target: &Target, defect: Defect) -> Self {
        let (sound, name) =
            (target.clone(), format!("{}::is_caught_if_it::{defect:?}", target.name));
        let connect: Connect = Arc::new(move |url| {
            let connecting = (sound.connect)(url);
            Box::pin(async move { Ok(defect.on(&connecting.await?)) })
        });
        let broken = Target { connect, ..target.clone() };
        let fails = move |case: &Case| {
            let run = || run_case(EXPECTING_FAILURE, broken.clone(), case.run);
            catch_unwind(AssertUnwindSafe(run)).is_err()
        };
        let search =
            move || cases::all().iter().filter(|case| case.name == defect.caught_by()).any(fails);
        self.others.push(Trial::test(name, || {
            let thread =
                std::thread::Builder::new().name(EXPECTING_FAILURE.into()).spawn(search)?;
            if matches!(thread.join(), Ok(true)) { Ok(()) } else { Err("the suite passed".into()) }
        }));
        self
    }

    /// Runs the tests that the command line selects.
    pub fn run(self) -> ExitCode {
        if std::env::var_os("POSTRIDER_TEST_LOG").is_some() {
            tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        }
        if let Some(work) = child::work_asked_of(&self.targets) {
            runtime("test").block_on(work);
            return ExitCode::SUCCESS;
        }
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if std::thread::current().name() != Some(EXPECTING_FAILURE) {
                report(panic);
            }
        }));

        let mut trials = self.others;
        for target in &self.targets {
            let capabilities = target.capabilities();
            let cases = cases::all().into_iter();
            let called_for = cases.filter(|case| capabilities.as_ref().is_none_or(case.applies));
            trials.extend(called_for.map(|case| trial(target, case.name, case.run)));
        }
        let mut arguments = Arguments::from_args();
        // The cases mostly wait, so more of them than cores can run at once.
        arguments.test_threads.get_or_insert(6);
        let together = libtest_mimic::run(&arguments, trials);
        arguments.test_threads = Some(1);
        let alone = libtest_mimic::run(&arguments, self.loners);
        if together.has_failed() { together.exit_code() } else { alone.exit_code() }
    }
}

fn trial(
    target: &Target,
    name: &str,
    run: impl FnOnce(Fixture) -> LocalBoxFuture<'static, ()> + Send + 'static,
) -> Trial {
    let own = target.clone();
    let test = move || {
        run_case("test", own, run);
        Ok(())
    };
    Trial::test(format!("{}::{name}", target.name), test).with_ignored_flag(target.url.is_none())
}

fn run_case(
    threads: &str,
    target: Target,
    run: impl FnOnce(Fixture) -> LocalBoxFuture<'static, ()>,
) {
    runtime(threads).block_on(async {
        let fixture = Fixture::open(target).await;
        let bus = fixture.bus.clone();
        run(fixture).await;
        crate::soon("the bus to close", bus.close()).await;
    });
}

fn runtime(threads: &str) -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2).thread_name(threads).enable_all().build().expect("a runtime")
}
