-- Run on the server that is left, once the other can't come back by itself.
-- A standby becomes the primary. Either stops waiting for a standby.
\set ON_ERROR_STOP on
DO $$ BEGIN
    IF EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming') THEN
        RAISE 'The primary still runs. Stop it first, or there would be two.';
    END IF;
END $$;
ALTER SYSTEM SET synchronous_standby_names = '';
SELECT pg_reload_conf();
SELECT pg_promote() WHERE pg_is_in_recovery();
