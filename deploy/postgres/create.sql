-- Run once with psql, as a superuser, with the variables of postgres.env set. Then restart the server.
\set ON_ERROR_STOP on
\getenv name MOORAGE_DATABASE_NAME
\getenv password MOORAGE_DATABASE_PASSWORD
\getenv standby_password MOORAGE_STANDBY_PASSWORD
CREATE ROLE :"name" LOGIN PASSWORD :'password';
CREATE DATABASE :"name" OWNER :"name" ENCODING 'UTF8' TEMPLATE template0;
CREATE ROLE moorage_standby LOGIN REPLICATION PASSWORD :'standby_password';
-- What a standby needs to catch up after it has been away.
ALTER SYSTEM SET wal_keep_size = '2GB';
-- Each process opens up to 16. This takes effect at the next start.
ALTER SYSTEM SET max_connections = 400;
