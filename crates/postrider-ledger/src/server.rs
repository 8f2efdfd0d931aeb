use std::path::PathBuf;
use std::process::Command;

use crate::run;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/server");

/// `scripts/test` names this folder, and ends whatever still runs in it.
const FOLDER: &str = "POSTRIDER_TEST_SERVERS";

/// A private server, run by `scripts/server`. It is killed when it is dropped.
pub struct Server {
    kind: &'static str,
    /// Where its data and its log are.
    pub folder: PathBuf,
    /// Its port, once it has started.
    pub port: u16,
}

impl Server {
    /// Whether tests may start servers, and all these programs are installed.
    pub fn can_use(programs: &[&str]) -> bool {
        let has = |program: &&str| {
            Command::new(SCRIPT).args(["has", program]).status().is_ok_and(|s| s.success())
        };
        std::env::var_os(FOLDER).is_some() && programs.iter().all(has)
    }

    /// A server that has not started yet, so that files can be put in its folder.
    pub fn new(kind: &'static str, extra_conf: &str) -> Self {
        let parent = std::env::var_os(FOLDER).map_or_else(std::env::temp_dir, PathBuf::from);
        let folder = tempfile::Builder::new().prefix(kind).tempdir_in(parent);
        let folder = folder.expect("a folder for the server").keep();
        std::fs::write(folder.join("extra.conf"), extra_conf).expect("its configuration");
        Self { kind, folder, port: 0 }
    }

    /// Starts it, or starts it again on the same port, and waits until it is ready.
    pub fn start(&mut self) {
        let port = run(Command::new(SCRIPT).args(["start", self.kind]).arg(&self.folder));
        self.port = port.trim().parse().expect("a port");
    }

    /// `how` is `stop`, `kill`, `freeze` or `thaw`.
    pub fn signal(&self, how: &str) {
        run(Command::new(SCRIPT).arg(how).arg(&self.folder));
    }

    /// Runs `rabbitmqctl` on it.
    pub fn control(&self, arguments: &[&str]) -> String {
        run(Command::new(SCRIPT).arg("control").arg(&self.folder).args(arguments))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = Command::new(SCRIPT).arg("kill").arg(&self.folder).status();
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
