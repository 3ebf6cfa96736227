-- Run on the primary, once a standby follows it. From then on, a commit waits until a standby has it.
\set ON_ERROR_STOP on
DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_stat_replication WHERE application_name = 'moorage_standby' AND state = 'streaming') THEN
        RAISE 'No standby named moorage_standby is streaming from this server, so every write would wait. Start it first.';
    END IF;
END $$;
ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (moorage_standby)';
SELECT pg_reload_conf();
