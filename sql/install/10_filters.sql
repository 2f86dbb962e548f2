\echo Use "CREATE EXTENSION bloomredis" to load this file. \quit

-- The wrapper, and the functions that make, describe and drop filters.

CREATE FUNCTION bf_handler() RETURNS fdw_handler
AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION bf_handler() IS 'handler of the bloomredis wrapper';

CREATE FUNCTION bf_validator(text [], oid) RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION bf_validator(text [], oid) IS 'checks the options of the bloomredis wrapper';

CREATE FOREIGN DATA WRAPPER bloomredis HANDLER bf_handler VALIDATOR bf_validator;
COMMENT ON FOREIGN DATA WRAPPER bloomredis IS 'Bloom filters in Redis';

CREATE SERVER bf_server FOREIGN DATA WRAPPER bloomredis;
COMMENT ON SERVER bf_server IS 'the Redis at bloomredis.url';

CREATE FOREIGN TABLE bf_default (value text) SERVER bf_server
OPTIONS (layout 'classic', key 'bloomfilter', blocks '1', bits '30', hashes '6', digest 'md5');
COMMENT ON FOREIGN TABLE bf_default IS 'the filter used while bloomredis.filter is empty';

CREATE FUNCTION bf_create(
    name text,
    capacity double precision,
    error_rate double precision DEFAULT 0.001,
    growth boolean DEFAULT NULL,
    counting boolean DEFAULT FALSE,
    ttl interval DEFAULT NULL,
    key text DEFAULT NULL,
    server text DEFAULT 'bf_server',
    on_error text DEFAULT 'raise'
) RETURNS regclass
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_create IS 'create a filter sized by capacity and error rate';

CREATE FUNCTION bf_attach(
    name text,
    key text,
    server text DEFAULT 'bf_server',
    on_error text DEFAULT 'raise'
) RETURNS regclass
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_attach IS 'name here a sized filter that is already in Redis';

CREATE FUNCTION bf_create_classic(
    name text,
    key text,
    blocks integer DEFAULT 1,
    bits integer DEFAULT 30,
    hashes integer DEFAULT 6,
    seeds bigint [] DEFAULT NULL,
    digest text DEFAULT 'md5',
    server text DEFAULT 'bf_server',
    on_error text DEFAULT 'raise'
) RETURNS regclass
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_create_classic IS 'create a filter in the layout of Python crawlers';

CREATE FUNCTION bf_create_keyed(
    name text,
    key text,
    capacity double precision,
    error_rate double precision DEFAULT 0.01,
    size bigint DEFAULT NULL,
    hashes integer DEFAULT NULL,
    server text DEFAULT 'bf_server',
    on_error text DEFAULT 'raise'
) RETURNS regclass
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_create_keyed IS 'create a filter in the keyed SHA-256 layout';

CREATE FUNCTION bf_drop(filter regclass) RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_drop IS 'drop a filter and, at commit, its keys in Redis';

CREATE TYPE bf_info_row AS (
    layout text,
    key text,
    blocks bigint,
    bytes bigint,
    capacity bigint,
    error_rate double precision,
    estimated_count bigint,
    current_error_rate double precision,
    layers integer,
    rows_skipped bigint
);
COMMENT ON TYPE bf_info_row IS 'what bf_info returns';

CREATE FUNCTION bf_info() RETURNS bf_info_row
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION bf_info() IS 'size, count and error rate of the default filter';

CREATE FUNCTION bf_info(filter regclass) RETURNS bf_info_row
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION bf_info(regclass) IS 'size, count and error rate of a filter';

CREATE FUNCTION bf_stats(
    OUT lookups bigint,
    OUT round_trips bigint,
    OUT bytes_copied bigint,
    OUT marks_unsent bigint,
    OUT marks_waiting bigint,
    OUT rows_skipped bigint,
    OUT outages bigint,
    OUT rows_passed bigint,
    OUT wait_ms double precision
)
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION bf_stats IS 'counters of this backend';

CREATE VIEW bf_filters AS
SELECT
    t.ftrelid::pg_catalog.regclass AS filter,
    c.relowner::pg_catalog.regrole AS owner,
    s.srvname AS server,
    coalesce(o.options ->> 'layout', 'classic') AS layout,
    o.options ->> 'key' AS key,
    (o.options ->> 'capacity')::numeric::bigint AS capacity,
    (o.options ->> 'error_rate')::double precision AS error_rate,
    coalesce(o.options ->> 'on_error', 'raise') AS on_error,
    o.options
FROM pg_catalog.pg_foreign_table AS t
INNER JOIN pg_catalog.pg_class AS c ON t.ftrelid = c.oid
INNER JOIN pg_catalog.pg_foreign_server AS s ON t.ftserver = s.oid
INNER JOIN pg_catalog.pg_foreign_data_wrapper AS w ON s.srvfdw = w.oid
CROSS JOIN LATERAL (
    SELECT pg_catalog.jsonb_object_agg(option_name, option_value) AS options
    FROM pg_catalog.pg_options_to_table(t.ftoptions)
) AS o
WHERE w.fdwname = 'bloomredis';
COMMENT ON VIEW bf_filters IS 'the filters of this database, from the catalogs alone';

-- It shows nothing that every role cannot read in the catalogs.
GRANT SELECT ON bf_filters TO public;
