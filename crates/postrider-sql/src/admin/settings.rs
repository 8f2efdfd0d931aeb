//! The server's settings that messages depend on.

use postrider_core::Result;
use postrider_core::transport::{Finding, Severity};

use crate::dialect::{Connection, Dialect, Row};
use crate::store::Store;

pub struct Setting {
    name: &'static str,
    /// An expression for its value, as text.
    value: &'static str,
    is_sound: fn(&str) -> bool,
    severity: Severity,
    advice: &'static str,
}

pub async fn check<D: Dialect>(
    store: &Store<D>,
    connection: &mut D::Connection,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for Setting { name, value, is_sound, severity, advice } in D::SYNTAX.settings {
        let rows = connection.fetch(store.query(&format!("SELECT {value}"), &[])).await?;
        let value = rows.first().map_or(Ok(""), |row| row.text(0))?;
        findings.push(Finding::fine(format!("{name} is {value}")).unless(
            is_sound(value),
            *severity,
            advice,
        ));
    }
    Ok(findings)
}

fn numbers(version: &str) -> Vec<u64> {
    version
        .split(|letter: char| !letter.is_ascii_digit())
        .map_while(|part| part.parse().ok())
        .collect()
}

#[cfg(feature = "sqlite")]
pub const SQLITE: &[Setting] = &[
    Setting {
        name: "SQLite's version",
        value: "sqlite_version()",
        is_sound: |version| numbers(version) >= vec![3, 51, 3],
        severity: Severity::Problem,
        advice: "before 3.51.3 it can lose commits; upgrade it",
    },
    Setting {
        name: "journal_mode",
        value: "journal_mode FROM pragma_journal_mode",
        is_sound: |mode| mode == "wal",
        severity: Severity::Warning,
        advice: "another program has changed it; Postrider sets it back when a worker or publisher connects",
    },
];

#[cfg(feature = "postgres")]
pub const POSTGRES: &[Setting] = {
    const fn on(
        name: &'static str,
        value: &'static str,
        severity: Severity,
        advice: &'static str,
    ) -> Setting {
        Setting { name, value, is_sound: |value| value != "off", severity, advice }
    }
    const LOSES: &str = "a crash can lose messages whose publish succeeded; turn it on";
    &[
        Setting {
            name: "PostgreSQL's version",
            value: "current_setting('server_version')",
            is_sound: |version| numbers(version) >= vec![15],
            severity: Severity::Warning,
            advice: "Postrider is tested on 15 and later",
        },
        on("fsync", "current_setting('fsync')", Severity::Problem, LOSES),
        on("synchronous_commit", "current_setting('synchronous_commit')", Severity::Problem, LOSES),
        on(
            "autovacuum",
            "current_setting('autovacuum')",
            Severity::Warning,
            "deleted rows slow every fetch; turn it on",
        ),
    ]
};

#[cfg(feature = "mysql")]
pub const MYSQL: &[Setting] = &[
    Setting {
        name: "the server's version",
        value: "version()",
        is_sound: |version| {
            numbers(version) >= if version.contains("MariaDB") { vec![10, 6] } else { vec![8] }
        },
        severity: Severity::Problem,
        advice: "Postrider needs MySQL 8 or MariaDB 10.6",
    },
    Setting {
        name: "innodb_flush_log_at_trx_commit",
        value: "concat(@@innodb_flush_log_at_trx_commit)",
        is_sound: |value| matches!(value, "1" | "3"),
        severity: Severity::Problem,
        advice: "a crash can lose messages whose publish succeeded; set it to 1",
    },
    Setting {
        name: "max_allowed_packet",
        value: "concat(@@max_allowed_packet)",
        is_sound: |bytes| numbers(bytes) >= vec![16 << 20],
        severity: Severity::Warning,
        advice: "large messages are refused; set it to 16M or more",
    },
];
