CREATE TABLE {$schema} (version bigint PRIMARY KEY);

-- Dead rows slow every claim, so they are vacuumed by their number and not by their share.
-- Each index is written to by each publish and each claim, so the one that they need is the key.
CREATE TABLE {$messages} (
    _id bigint GENERATED ALWAYS AS IDENTITY (INCREMENT BY 4096),
    _position bigint NOT NULL,
    _state bigint NOT NULL,
    _rank bigint NOT NULL,
    _size bigint NOT NULL,
    _lost integer NOT NULL DEFAULT 0,
    _queue text COLLATE "C" NOT NULL,
    _envelope bytea NOT NULL,
    _unique bytea,
    _unique_until bigint,
    PRIMARY KEY (_queue, _state, _position, _id)
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0);
-- Trying to compress an envelope takes several times as long as storing it.
ALTER TABLE {$messages} ALTER _envelope SET STORAGE EXTERNAL;
CREATE UNIQUE INDEX {#messages_unique} ON {$messages} (_unique) WHERE _unique IS NOT NULL;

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

CREATE TABLE {$replies} (
    id bigint GENERATED ALWAYS AS IDENTITY,
    address bytea NOT NULL,
    expires_at bigint NOT NULL,
    envelope bytea NOT NULL,
    PRIMARY KEY (address, id)
);

CREATE TABLE {$paused} (queue text PRIMARY KEY);

CREATE TABLE {$workers} (id text PRIMARY KEY, expires_at bigint NOT NULL, record bytea NOT NULL);
