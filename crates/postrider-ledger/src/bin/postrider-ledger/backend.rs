//! The private servers of a run.

use clap::ValueEnum;
use postrider_ledger::Server;
use tempfile::TempDir;

use crate::entry::QUEUE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    Sqlite,
    Postgres,
    Mysql,
    Redis,
    Rabbitmq,
    /// Three nodes. A fault of the server strikes the queue's leader
    RabbitmqCluster,
}

pub struct Backend {
    pub kind: Kind,
    pub nodes: Vec<Server>,
    /// Where a cluster's nodes find each other.
    _epmd: Option<Server>,
    folder: TempDir,
}

impl Backend {
    pub fn start(kind: Kind) -> Self {
        let start = |mut server: Server| {
            server.start();
            server
        };
        let epmd = (kind == Kind::RabbitmqCluster).then(|| start(Server::new("epmd", "")));
        let nodes = match kind {
            Kind::Sqlite => vec![],
            Kind::Postgres => vec![trusting_postgres()],
            Kind::Mysql => vec![Server::new("mysql", "")],
            Kind::Redis => vec![Server::new("redis", "appendonly yes\nappendfsync always\n")],
            Kind::Rabbitmq => vec![Server::new("rabbitmq", "")],
            Kind::RabbitmqCluster => (0..3).map(|_| Server::new("rabbitmq", "")).collect(),
        };
        for (node, epmd) in nodes.iter().zip(epmd.iter().cycle()) {
            std::os::unix::fs::symlink(&epmd.folder, node.folder.join("cluster")).expect("a link");
        }
        let nodes: Vec<_> = nodes.into_iter().map(start).collect();
        for node in nodes.iter().skip(1) {
            node.control(&["stop_app"]);
            node.control(&["join_cluster", &node_name(&nodes[0])]);
            node.control(&["start_app"]);
        }
        Self { kind, nodes, _epmd: epmd, folder: TempDir::new().expect("a folder") }
    }

    pub fn ports(&self) -> Vec<u16> {
        self.nodes.iter().map(|node| node.port).collect()
    }

    /// The URL for reaching the nodes through these ports.
    pub fn url(&self, ports: &[u16]) -> String {
        let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let hosts = hosts.join(",");
        match self.kind {
            Kind::Sqlite => format!("sqlite://{}/bus.db", self.folder.path().display()),
            Kind::Postgres => format!("postgres://postrider:postrider@{hosts}/postrider"),
            Kind::Mysql => format!("mysql://postrider:postrider@{hosts}/postrider"),
            Kind::Redis => format!("redis://{hosts}"),
            Kind::Rabbitmq | Kind::RabbitmqCluster => format!("amqp://{hosts}"),
        }
    }

    /// The index of the node that has the queue, or leads it.
    pub fn leader(&self) -> usize {
        if self.nodes.len() < 2 {
            return 0;
        }
        let queues = self.nodes[0].control(&["list_queues", "name", "leader"]);
        let leads =
            |node| queues.lines().any(|line| line == format!("{QUEUE}\t{}", node_name(node)));
        self.nodes.iter().position(leads).unwrap_or_else(|| panic!("no leader in {queues}"))
    }
}

/// Unoptimised and on a busy machine, hashing a password takes seconds for each new connection.
fn trusting_postgres() -> Server {
    let server = Server::new("postgres", "hba_file = '@DIR@/hba.conf'\n");
    let rule = "host all all 127.0.0.1/32 trust\n";
    std::fs::write(server.folder.join("hba.conf"), rule).expect("its rules");
    server
}

fn node_name(node: &Server) -> String {
    format!("{}@localhost", node.folder.file_name().unwrap_or_default().display())
}
