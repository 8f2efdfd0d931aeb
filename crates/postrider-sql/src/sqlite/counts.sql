SELECT
    (SELECT count(*) FROM postrider_messages WHERE queue = ?1 AND state = 2)
        + (SELECT count(*) FROM postrider_messages WHERE queue = ?1 AND state = 3 AND position <= now),
    (SELECT count(*) FROM postrider_messages WHERE queue = ?1 AND state = 3 AND position > now),
    (SELECT count(*) FROM postrider_messages WHERE queue = ?1 AND state = 4),
    (SELECT count(*) FROM postrider_messages WHERE queue = ?1 AND state = 5)
FROM clock
