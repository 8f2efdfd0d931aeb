CREATE TABLE {$schema} (version INTEGER PRIMARY KEY);

-- AUTOINCREMENT keeps an id from being used twice.
CREATE TABLE {$messages} (
    _id INTEGER PRIMARY KEY AUTOINCREMENT,
    _queue TEXT NOT NULL,
    _state INTEGER NOT NULL,
    _position INTEGER NOT NULL,
    _rank INTEGER NOT NULL,
    _lost INTEGER NOT NULL DEFAULT 0,
    _size INTEGER NOT NULL,
    _unique BLOB,
    _unique_start INTEGER,
    _unique_until INTEGER,
    _envelope BLOB NOT NULL
);
CREATE INDEX {#messages_place} ON {$messages} (_queue, _state, _position);
-- Each commit rewrites pages all over this index, so it is kept small. One writer has no races.
CREATE INDEX {#messages_unique} ON {$messages} (_unique_start) WHERE _unique IS NOT NULL;

CREATE TABLE {$leases} (id INTEGER PRIMARY KEY, queue TEXT NOT NULL, expires_at INTEGER NOT NULL);
CREATE INDEX {#leases_queue} ON {$leases} (queue);

CREATE TABLE {$bindings} (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    exchange TEXT NOT NULL,
    pattern TEXT NOT NULL,
    queue TEXT NOT NULL,
    UNIQUE (exchange, pattern, queue)
);

CREATE TABLE {$columns} (name TEXT PRIMARY KEY, kind TEXT NOT NULL, is_indexed INTEGER NOT NULL);

CREATE TABLE {$inbox} (record BLOB PRIMARY KEY, expires_at INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX {#inbox_expiry} ON {$inbox} (expires_at);

CREATE TABLE {$replies} (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    address BLOB NOT NULL,
    expires_at INTEGER NOT NULL,
    envelope BLOB NOT NULL
);
CREATE INDEX {#replies_address} ON {$replies} (address);

CREATE TABLE {$paused} (queue TEXT PRIMARY KEY);

CREATE TABLE {$workers} (id TEXT PRIMARY KEY, expires_at INTEGER NOT NULL, record BLOB NOT NULL);
