use crate::dialect::{ManyRows, Statements};

macro_rules! now {
    () => {
        "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)"
    };
}

/// A query that can select `now` from `clock`.
macro_rules! with_clock {
    ($file:literal) => {
        concat!("WITH clock AS (SELECT ", now!(), " AS now) ", include_str!($file))
    };
}

/// A statement on the ids `?1`, as far as the lease `?2` covers them.
macro_rules! on_held {
    ($statement:literal) => {
        concat!(
            $statement,
            " WHERE id IN (SELECT value FROM json_each(?1)) AND state = 4 AND position = ?2"
        )
    };
}

pub const STATEMENTS: Statements = Statements {
    migrations: &[include_str!("schema_1.sql")],
    has_schema: "SELECT count(*) FROM sqlite_schema WHERE name = 'postrider_schema'",
    schema_version: "SELECT version FROM postrider_schema",
    set_schema_version: "UPDATE postrider_schema SET version = ?1",
    now: concat!("SELECT ", now!()),
    bind: "INSERT OR IGNORE INTO postrider_bindings VALUES (?1, ?2, ?3)",
    bindings_version: "SELECT bindings_version FROM postrider_schema",
    bindings: "SELECT exchange, pattern, queue FROM postrider_bindings",
    insert: ManyRows {
        before: "INSERT INTO postrider_messages (queue, state, rank, position, envelope) VALUES ",
        row: "(?,?,?,?,?)",
        after: "",
    },
    open_lease: concat!("INSERT INTO postrider_leases VALUES (?1, ?2, ?3 + ", now!(), ")"),
    renew_lease: concat!(
        "UPDATE postrider_leases SET expires_at = ?2 + ",
        now!(),
        " WHERE id = ?1"
    ),
    delete_lease: "DELETE FROM postrider_leases WHERE id = ?1",
    release_lease: "UPDATE postrider_messages SET state = 2, position = rank, lost = lost + ?3 \
        WHERE queue = ?2 AND state = 4 AND position = ?1",
    survey: with_clock!("survey.sql"),
    promote_due: "UPDATE postrider_messages SET state = 2, position = rank WHERE id IN ( \
        SELECT id FROM postrider_messages WHERE queue = ?1 AND state = 3 AND position <= ?2 \
        ORDER BY position LIMIT 4096)",
    pick: "SELECT coalesce(group_concat(entry, ' '), '') FROM ( \
        SELECT id || ' ' || octet_length(envelope) AS entry FROM postrider_messages \
        WHERE queue = ?1 AND state = 2 AND position BETWEEN ?2 AND ?3 ORDER BY position, id LIMIT ?4)",
    take: "UPDATE postrider_messages SET state = 4, position = ?2 \
        WHERE id IN (SELECT value FROM json_each(?1))",
    load: "SELECT id, rank, lost, envelope FROM postrider_messages \
        WHERE id IN (SELECT value FROM json_each(?1))",
    delete: on_held!("DELETE FROM postrider_messages"),
    release: on_held!("UPDATE postrider_messages SET state = 2, position = rank"),
    isolate: on_held!(
        "UPDATE postrider_messages SET state = 2, rank = 100, position = 100, lost = 0"
    ),
    copy: ManyRows {
        before: "INSERT INTO postrider_messages (queue, state, rank, position, envelope) \
            SELECT queue, column2, column3, column4, column5 FROM (VALUES ",
        row: "(?,?,?,?,?)",
        after: ") CROSS JOIN postrider_messages WHERE id = column1 AND state = 4 AND position = ?",
    },
    has_suspects: "SELECT EXISTS ( \
        SELECT 1 FROM postrider_messages WHERE queue = ?1 AND state = 2 AND position = 100)",
    outlook: with_clock!("outlook.sql"),
    counts: with_clock!("counts.sql"),
    dead_letters: "SELECT envelope FROM postrider_messages WHERE queue = ?1 AND state = 5 \
        ORDER BY position, id LIMIT ?2 OFFSET ?3",
};
