-- Each statement can run again, as a crash can come between two. Names are binary, to compare exactly.
CREATE TABLE IF NOT EXISTS {$schema} (version BIGINT PRIMARY KEY) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS {$messages} (
    _id BIGINT AUTO_INCREMENT PRIMARY KEY,
    _queue VARBINARY(191) NOT NULL,
    _state TINYINT NOT NULL,
    _position BIGINT NOT NULL,
    _rank TINYINT NOT NULL,
    _lost INT NOT NULL DEFAULT 0,
    _size INT NOT NULL,
    _unique BINARY(16) UNIQUE,
    _unique_until BIGINT,
    _envelope LONGBLOB NOT NULL,
    INDEX place (_queue, _state, _position)
) ENGINE = InnoDB;

-- A lock on a key also locks the gap below it. This lowest key keeps such locks from the place
-- where every message without a key is inserted.
INSERT IGNORE INTO {$messages} (_id, _queue, _state, _position, _rank, _size, _unique, _envelope)
VALUES (-1, '', 0, 0, 0, 0, x'00000000000000000000000000000000', '');

CREATE TABLE IF NOT EXISTS {$leases} (
    id BIGINT PRIMARY KEY,
    queue VARBINARY(191) NOT NULL,
    expires_at BIGINT NOT NULL,
    INDEX (queue)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS {$bindings} (
    id BIGINT AUTO_INCREMENT PRIMARY KEY,
    exchange VARBINARY(191) NOT NULL,
    pattern VARBINARY(255) NOT NULL,
    queue VARBINARY(191) NOT NULL,
    UNIQUE (exchange, pattern, queue)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS {$columns} (
    name VARBINARY(63) PRIMARY KEY,
    kind VARBINARY(20) NOT NULL,
    is_indexed INT NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS {$inbox} (
    record VARBINARY(767) PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    INDEX (expires_at)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS {$replies} (
    id BIGINT AUTO_INCREMENT PRIMARY KEY,
    address VARBINARY(255) NOT NULL,
    expires_at BIGINT NOT NULL,
    envelope LONGBLOB NOT NULL,
    INDEX (address)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS {$paused} (queue VARBINARY(191) PRIMARY KEY) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS {$workers} (
    id VARBINARY(191) PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    record LONGBLOB NOT NULL
) ENGINE = InnoDB;
