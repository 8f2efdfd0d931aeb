SELECT
    now,
    EXISTS (SELECT 1 FROM postrider_leases WHERE id = ?1),
    EXISTS (SELECT 1 FROM postrider_messages WHERE queue = ?2 AND state = 3 AND position <= now),
    coalesce((SELECT id FROM postrider_leases WHERE queue = ?2 AND id <> ?1 AND expires_at <= now - ?3), 0)
FROM clock
