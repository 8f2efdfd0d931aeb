SELECT
    mine.value,
    CASE
        WHEN lease.id IS NULL THEN 0
        WHEN EXISTS (
            SELECT 1 FROM postrider_messages WHERE queue = lease.queue AND state = 2 AND position < 100
        ) THEN 0
        ELSE min(
            coalesce((
                SELECT min(position) - now FROM postrider_messages WHERE queue = lease.queue AND state = 3
            ), 60000),
            coalesce((
                SELECT min(expires_at) - now FROM postrider_leases WHERE queue = lease.queue AND id <> lease.id
            ), 60000)
        )
    END
FROM clock, json_each(?1) AS mine
LEFT JOIN postrider_leases AS lease ON lease.id = mine.value
