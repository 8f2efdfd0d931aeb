CREATE TABLE {$schema} (version bigint PRIMARY KEY);

-- Dead rows slow every claim, so they are vacuumed by their number and not by their share.
CREATE TABLE {$messages} (
    _id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    _position bigint NOT NULL,
    _state smallint NOT NULL,
    _rank smallint NOT NULL,
    _lost integer NOT NULL DEFAULT 0,
    _size integer NOT NULL,
    _queue text COLLATE "C" NOT NULL,
    _envelope bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX {#messages_place} ON {$messages} (_queue, _state, _position, _id);

CREATE TABLE {$leases} (id bigint PRIMARY KEY, queue text COLLATE "C" NOT NULL, expires_at bigint NOT NULL) WITH (fillfactor = 50);
CREATE INDEX {#leases_queue} ON {$leases} (queue);

CREATE TABLE {$bindings} (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    exchange text NOT NULL,
    pattern text NOT NULL,
    queue text NOT NULL,
    UNIQUE (exchange, pattern, queue)
);

CREATE TABLE {$columns} (name text PRIMARY KEY, kind text NOT NULL, is_indexed integer NOT NULL);

CREATE TABLE {$inbox} (record bytea PRIMARY KEY, expires_at bigint NOT NULL);
CREATE INDEX {#inbox_expiry} ON {$inbox} (expires_at);
