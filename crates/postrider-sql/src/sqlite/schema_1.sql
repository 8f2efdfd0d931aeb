CREATE TABLE postrider_schema (
    version INTEGER NOT NULL,
    bindings_version INTEGER NOT NULL
);
INSERT INTO postrider_schema VALUES (0, 0);

-- What `position` holds depends on `state`, so that one index serves every query:
--   2 ready: the rank   3 delayed: when it is due   4 running: the lease   5 dead: when it died
-- `rank` is 9 less the priority, or 100 in the suspect lane.
-- AUTOINCREMENT keeps an id from being used twice.
CREATE TABLE postrider_messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    queue TEXT NOT NULL,
    state INTEGER NOT NULL,
    rank INTEGER NOT NULL,
    position INTEGER NOT NULL,
    lost INTEGER NOT NULL DEFAULT 0,
    envelope BLOB NOT NULL
);
CREATE INDEX postrider_messages_by_place ON postrider_messages (queue, state, position);

CREATE TABLE postrider_leases (
    id INTEGER PRIMARY KEY,
    queue TEXT NOT NULL,
    expires_at INTEGER NOT NULL
);
CREATE INDEX postrider_leases_by_queue ON postrider_leases (queue);

CREATE TABLE postrider_bindings (
    exchange TEXT NOT NULL,
    pattern TEXT NOT NULL,
    queue TEXT NOT NULL,
    PRIMARY KEY (exchange, pattern, queue)
) WITHOUT ROWID;

-- Publishers cache the bindings. Triggers tell them of any change, also one made by hand.
CREATE TRIGGER postrider_binding_added AFTER INSERT ON postrider_bindings
BEGIN UPDATE postrider_schema SET bindings_version = bindings_version + 1; END;
CREATE TRIGGER postrider_binding_changed AFTER UPDATE ON postrider_bindings
BEGIN UPDATE postrider_schema SET bindings_version = bindings_version + 1; END;
CREATE TRIGGER postrider_binding_removed AFTER DELETE ON postrider_bindings
BEGIN UPDATE postrider_schema SET bindings_version = bindings_version + 1; END;
