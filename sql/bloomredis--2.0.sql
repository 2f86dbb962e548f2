\echo Use "CREATE EXTENSION bloomredis" to load this file. \quit

-- The Makefile builds the update scripts from this one and the files of sql/update/.

--
-- The wrapper.
--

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
OPTIONS (
    layout 'classic', key 'bloomfilter', blocks '1', bits '30', hashes '6', digest 'md5',
    error_rate '1e-06'
);
COMMENT ON FOREIGN TABLE bf_default IS 'the filter used while bloomredis.filter is empty';

--
-- Types.
--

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

CREATE TYPE bloomfilter;

CREATE FUNCTION bloomfilter_in(cstring) RETURNS bloomfilter
AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloomfilter_in(cstring) IS 'text input of bloomfilter';

CREATE FUNCTION bloomfilter_out(bloomfilter) RETURNS cstring
AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloomfilter_out(bloomfilter) IS 'text output of bloomfilter';

CREATE FUNCTION bloomfilter_recv(internal) RETURNS bloomfilter
AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloomfilter_recv(internal) IS 'binary input of bloomfilter';

CREATE FUNCTION bloomfilter_send(bloomfilter) RETURNS bytea
AS 'byteasend' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloomfilter_send(bloomfilter) IS 'binary output of bloomfilter';

-- Stored uncompressed: a well-filled filter is noise, and a look-up can then read just one window.
CREATE TYPE bloomfilter (
    INPUT = bloomfilter_in,
    OUTPUT = bloomfilter_out,
    RECEIVE = bloomfilter_recv,
    SEND = bloomfilter_send,
    STORAGE = external
);
COMMENT ON TYPE bloomfilter IS 'a Bloom filter as a value; bf_agg makes one';

CREATE FUNCTION bloomfilter_from_bytea(bytea) RETURNS bloomfilter
AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloomfilter_from_bytea(bytea) IS 'the bloomfilter with this binary form';

CREATE CAST (bytea AS bloomfilter) WITH FUNCTION bloomfilter_from_bytea(bytea);
COMMENT ON CAST (bytea AS bloomfilter) IS 'the bloomfilter with this binary form';

CREATE CAST (bloomfilter AS bytea) WITHOUT FUNCTION;
COMMENT ON CAST (bloomfilter AS bytea) IS 'the binary form of a bloomfilter';

CREATE FUNCTION bf_union(bloomfilter, bloomfilter) RETURNS bloomfilter
AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 100;
COMMENT ON FUNCTION bf_union(bloomfilter, bloomfilter) IS 'a filter with the values of both';

CREATE OPERATOR || (LEFTARG = bloomfilter, RIGHTARG = bloomfilter, FUNCTION = bf_union);
COMMENT ON OPERATOR || (bloomfilter, bloomfilter) IS 'a filter with the values of both';

-- An update runs everything from here on again, with CREATE OR REPLACE.

-- A foreign table needs a server, and its creator needs USAGE on that.  This one never connects.
CREATE SERVER bf_local TYPE 'no redis' FOREIGN DATA WRAPPER bloomredis;
COMMENT ON SERVER bf_local IS 'holds the owned filters of roles that may not use Redis';
GRANT USAGE ON FOREIGN SERVER bf_local TO public;

-- Each COMMENT gives the argument types, since a user may have a function of the same name.

--
-- Making and dropping filters.
--

-- Its start is random, and tells this database from one that is restored from its dump.
DO $$
BEGIN
    EXECUTE pg_catalog.format('CREATE SEQUENCE bf_history START %s',
        pg_catalog.int8or(1, pg_catalog.int8and(9223372036854775807,
            pg_catalog.uuid_hash_extended(pg_catalog.gen_random_uuid(), 0))));
END
$$;
COMMENT ON SEQUENCE bf_history IS 'how far this database has come in writing to shared filters';

CREATE FUNCTION bf_create(
    name text,
    capacity double precision DEFAULT NULL,
    error_rate double precision DEFAULT NULL,
    growth boolean DEFAULT NULL,
    counting boolean DEFAULT NULL,
    ttl interval DEFAULT NULL,
    key text DEFAULT NULL,
    server text DEFAULT 'bf_server',
    on_error text DEFAULT 'raise',
    "like" regclass DEFAULT NULL
) RETURNS regclass
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_create(
    text, float8, float8, boolean, boolean, interval, text, text, text, regclass
) IS
'create a filter sized by capacity and error rate';

CREATE FUNCTION bf_create_owned(
    name text,
    capacity double precision,
    error_rate double precision DEFAULT 1e-9,
    growth boolean DEFAULT NULL,
    ttl interval DEFAULT NULL,
    key text DEFAULT NULL,
    server text DEFAULT NULL
) RETURNS regclass
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_create_owned(text, float8, float8, boolean, interval, text, text) IS
'create a sized filter that is kept in this database';

CREATE FUNCTION bf_create_classic(
    name text,
    key text,
    blocks integer DEFAULT NULL,
    bits integer DEFAULT NULL,
    hashes integer DEFAULT NULL,
    seeds bigint [] DEFAULT NULL,
    digest text DEFAULT 'md5',
    server text DEFAULT 'bf_server',
    on_error text DEFAULT 'raise',
    error_rate double precision DEFAULT NULL
) RETURNS regclass
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_create_classic(
    text, text, integer, integer, integer, bigint [], text, text, text, float8
) IS
'create a filter in the layout of Python crawlers';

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
COMMENT ON FUNCTION bf_create_keyed(text, text, float8, float8, bigint, integer, text, text) IS
'create a filter in the keyed SHA-256 layout';

CREATE FUNCTION bf_create_native(
    name text,
    capacity double precision,
    error_rate double precision DEFAULT 1e-9,
    key text DEFAULT NULL,
    growth boolean DEFAULT TRUE,
    expansion integer DEFAULT NULL,
    server text DEFAULT 'bf_server',
    on_error text DEFAULT 'raise'
) RETURNS regclass
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_create_native(text, float8, float8, text, boolean, integer, text, text) IS
'create a filter that any client can use with the BF commands of Redis';

CREATE FUNCTION bf_attach(
    name text,
    key text,
    server text DEFAULT 'bf_server',
    on_error text DEFAULT 'raise'
) RETURNS regclass
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_attach(text, text, text, text) IS
'name here a sized or native filter that is already in Redis';

CREATE FUNCTION bf_attach_scrapy(
    name text,
    spider text,
    key text DEFAULT NULL,
    bits integer DEFAULT NULL,
    hashes integer DEFAULT NULL,
    server text DEFAULT 'bf_server',
    on_error text DEFAULT 'raise',
    error_rate double precision DEFAULT NULL
) RETURNS regclass
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_attach_scrapy(text, text, text, integer, integer, text, text, float8) IS
'name the filter of a spider that uses ScrapyRedisBloomFilter';

CREATE FUNCTION bf_accept(filter regclass) RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_accept(regclass) IS 'use a shared filter as Redis has it now';

CREATE FUNCTION bf_drop(filter regclass) RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_drop(regclass) IS 'drop a filter and, at commit, its keys in Redis';

--
-- Look-ups and inserts.
--
-- Look-ups are parallel safe because the library runs a query without workers while its transaction
-- has changes that they could not see.  A high COST has a write run after the other conditions of
-- its WHERE clause.
--

CREATE FUNCTION bf_support(internal) RETURNS internal
AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION bf_support(internal) IS 'planner support for look-ups, inserts and claims';

CREATE FUNCTION bf_exists(value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL SAFE COST 20 SUPPORT bf_support;
COMMENT ON FUNCTION bf_exists(text) IS 'whether the default filter has probably seen the value';

CREATE FUNCTION bf_exists(value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL SAFE COST 20 SUPPORT bf_support;
COMMENT ON FUNCTION bf_exists(bytea) IS 'whether the default filter has probably seen the value';

CREATE FUNCTION bf_exists(filter regclass, value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL SAFE COST 20 SUPPORT bf_support;
COMMENT ON FUNCTION bf_exists(regclass, text) IS 'whether the filter has probably seen the value';

CREATE FUNCTION bf_exists(filter regclass, value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL SAFE COST 20 SUPPORT bf_support;
COMMENT ON FUNCTION bf_exists(regclass, bytea) IS 'whether the filter has probably seen the value';

CREATE FUNCTION bf_insert(value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_insert(text) IS
'add the value to the default filter at commit; true if it is new';

CREATE FUNCTION bf_insert(value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_insert(bytea) IS
'add the value to the default filter at commit; true if it is new';

CREATE FUNCTION bf_insert(filter regclass, value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_insert(regclass, text) IS
'add the value to the filter at commit; true if it is new';

CREATE FUNCTION bf_insert(filter regclass, value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_insert(regclass, bytea) IS
'add the value to the filter at commit; true if it is new';

CREATE FUNCTION bf_claim(value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_claim(text) IS
'add the value to the default filter now; true for at most one caller';

CREATE FUNCTION bf_claim(value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_claim(bytea) IS
'add the value to the default filter now; true for at most one caller';

CREATE FUNCTION bf_claim(filter regclass, value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_claim(regclass, text) IS
'add the value to the filter now; true for at most one caller';

CREATE FUNCTION bf_claim(filter regclass, value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_claim(regclass, bytea) IS
'add the value to the filter now; true for at most one caller';

CREATE FUNCTION bf_remove(value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_remove(text) IS
'take the value out of the default filter once, at commit; false if absent';

CREATE FUNCTION bf_remove(value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_remove(bytea) IS
'take the value out of the default filter once, at commit; false if absent';

CREATE FUNCTION bf_remove(filter regclass, value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_remove(regclass, text) IS
'take the value out of the filter once, at commit; false if absent';

CREATE FUNCTION bf_remove(filter regclass, value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_remove(regclass, bytea) IS
'take the value out of the filter once, at commit; false if absent';

CREATE FUNCTION bf_count(value text) RETURNS integer
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL SAFE COST 20 SUPPORT bf_support;
COMMENT ON FUNCTION bf_count(text) IS
'at least how often the value was added to the default filter';

CREATE FUNCTION bf_count(value bytea) RETURNS integer
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL SAFE COST 20 SUPPORT bf_support;
COMMENT ON FUNCTION bf_count(bytea) IS
'at least how often the value was added to the default filter';

CREATE FUNCTION bf_count(filter regclass, value text) RETURNS integer
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL SAFE COST 20 SUPPORT bf_support;
COMMENT ON FUNCTION bf_count(regclass, text) IS
'at least how often the value was added to the filter';

CREATE FUNCTION bf_count(filter regclass, value bytea) RETURNS integer
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL SAFE COST 20 SUPPORT bf_support;
COMMENT ON FUNCTION bf_count(regclass, bytea) IS
'at least how often the value was added to the filter';

-- With an overload each for text[] and bytea[], a literal such as '{a,b}' would be ambiguous.

CREATE FUNCTION bf_exists_many(items anycompatiblearray) RETURNS boolean []
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL SAFE COST 100 SUPPORT bf_support;
COMMENT ON FUNCTION bf_exists_many(anycompatiblearray) IS
'bf_exists for each text or bytea of an array, in order';

CREATE FUNCTION bf_exists_many(filter regclass, items anycompatiblearray) RETURNS boolean []
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL SAFE COST 100 SUPPORT bf_support;
COMMENT ON FUNCTION bf_exists_many(regclass, anycompatiblearray) IS
'bf_exists for each text or bytea of an array, in order';

CREATE FUNCTION bf_insert_many(items anycompatiblearray) RETURNS boolean []
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_insert_many(anycompatiblearray) IS
'bf_insert for each text or bytea of an array, in order';

CREATE FUNCTION bf_insert_many(filter regclass, items anycompatiblearray) RETURNS boolean []
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_insert_many(regclass, anycompatiblearray) IS
'bf_insert for each text or bytea of an array, in order';

CREATE FUNCTION bf_claim_many(items anycompatiblearray) RETURNS boolean []
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_claim_many(anycompatiblearray) IS
'bf_claim for each text or bytea of an array, in order';

CREATE FUNCTION bf_claim_many(filter regclass, items anycompatiblearray) RETURNS boolean []
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000 SUPPORT bf_support;
COMMENT ON FUNCTION bf_claim_many(regclass, anycompatiblearray) IS
'bf_claim for each text or bytea of an array, in order';

--
-- Moving values between filters, and through tables and files.
--

CREATE FUNCTION bf_merge(target regclass, source regclass) RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE;
COMMENT ON FUNCTION bf_merge(regclass, regclass) IS
'add the values of a filter of the same shape when the transaction commits';

CREATE FUNCTION bf_export(filter regclass) RETURNS SETOF bytea
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION bf_export(regclass) IS 'the contents of a filter, as parts for bf_import';

CREATE FUNCTION bf_import(filter regclass, part bytea) RETURNS bigint
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE;
COMMENT ON FUNCTION bf_import(regclass, bytea) IS
'replace the contents of a filter by an export, part by part; returns the parts still missing';
\echo Use "ALTER EXTENSION bloomredis UPDATE" to load this file. \quit

--
-- Owned filters: publishing them, and looking after their storage.
--

CREATE FUNCTION bf_publish(filter regclass, key text DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE;
COMMENT ON FUNCTION bf_publish(regclass, text) IS
'wait until Redis holds all that is committed to an owned filter; with a key, publish there';

CREATE FUNCTION bf_unpublish(filter regclass) RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE;
COMMENT ON FUNCTION bf_unpublish(regclass) IS
'stop keeping a copy of an owned filter in Redis, and remove that copy';

CREATE FUNCTION bf_own(filter regclass) RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE;
COMMENT ON FUNCTION bf_own(regclass) IS 'make a shared sized filter owned, with its contents';

CREATE FUNCTION bf_storage_loading(storage oid) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION bf_storage_loading(oid) IS
'constraint on an owned filter''s storage: has the filter take in rows that are restored';

CREATE FUNCTION bf_storage_guard() RETURNS trigger
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_storage_guard() IS
'trigger on an owned filter''s storage: keeps out changes and replication; notices TRUNCATE';

--
-- Guarding a table.
--

CREATE FUNCTION bf_unique(
    relation regclass,
    key text,
    exact boolean DEFAULT NULL,
    on_duplicate text DEFAULT 'skip',
    rejects text DEFAULT NULL,
    moves boolean DEFAULT TRUE,
    capacity double precision DEFAULT NULL,
    error_rate double precision DEFAULT 1e-9,
    ttl interval DEFAULT NULL,
    name text DEFAULT NULL,
    server text DEFAULT NULL,
    remember_deleted boolean DEFAULT NULL
) RETURNS regclass
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_unique(
    regclass, text, boolean, text, text, boolean, float8, float8, interval, text, text, boolean
) IS
'keep rows with a repeated key out of a table; returns the filter';

-- As anycompatible, "columns" takes an array, or a literal that holds an array or one name.
CREATE PROCEDURE bf_unique_concurrently(
    relation regclass,
    key text,
    exact boolean DEFAULT NULL,
    on_duplicate text DEFAULT 'skip',
    rejects text DEFAULT NULL,
    moves boolean DEFAULT TRUE,
    capacity double precision DEFAULT NULL,
    error_rate double precision DEFAULT 1e-9,
    ttl interval DEFAULT NULL,
    name text DEFAULT NULL,
    server text DEFAULT NULL,
    remember_deleted boolean DEFAULT NULL
)
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON PROCEDURE bf_unique_concurrently(
    regclass, text, boolean, text, text, boolean, float8, float8, interval, text, text, boolean
) IS
'bf_unique that blocks writers only for a moment';

CREATE FUNCTION bf_dedup_table(
    relation regclass,
    columns anycompatible,
    capacity double precision DEFAULT NULL,
    error_rate double precision DEFAULT 1e-9,
    verify boolean DEFAULT NULL,
    name text DEFAULT NULL,
    growth boolean DEFAULT NULL,
    counting boolean DEFAULT FALSE,
    ttl interval DEFAULT NULL,
    key text DEFAULT NULL,
    server text DEFAULT 'bf_server',
    on_error text DEFAULT 'raise',
    on_duplicate text DEFAULT 'skip',
    rejects text DEFAULT NULL,
    remember_deleted boolean DEFAULT NULL
) RETURNS regclass
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_dedup_table(
    regclass, anycompatible, float8, float8, boolean, text, boolean, boolean, interval,
    text, text, text, text, text, boolean
) IS
'bf_unique with a shared filter';

CREATE PROCEDURE bf_rebuild(
    filter regclass,
    capacity double precision DEFAULT NULL,
    error_rate double precision DEFAULT NULL
)
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON PROCEDURE bf_rebuild(regclass, float8, float8) IS
'build the filter of a guarded table again, while writers go on';

CREATE FUNCTION bf_verify(
    filter regclass, OUT rows_checked bigint, OUT rows_unmarked bigint, OUT rows_duplicated bigint
)
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_verify(regclass) IS
'count the rows of a guarded table whose keys its filter lacks, or another row has';

CREATE FUNCTION bf_guards() RETURNS TABLE (
    filter regclass,
    relation regclass,
    key text,
    exact boolean,
    on_duplicate text,
    rejects regclass,
    moves boolean,
    problem text,
    remember_deleted boolean,
    trigger_name text
)
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED ROWS 10;
COMMENT ON FUNCTION bf_guards() IS 'the guards and hand-written triggers that skip duplicates';

CREATE FUNCTION bf_unique_keys() RETURNS TABLE (
    filter regclass,
    relation regclass,
    key text,
    exact boolean,
    on_duplicate text,
    rejects regclass,
    moves boolean,
    problem text
)
AS 'MODULE_PATHNAME', 'bf_guards' LANGUAGE c STABLE PARALLEL RESTRICTED ROWS 10;
COMMENT ON FUNCTION bf_unique_keys() IS 'the first columns of bf_guards';

CREATE FUNCTION bf_key(VARIADIC parts "any") RETURNS text
AS 'MODULE_PATHNAME' LANGUAGE c STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bf_key("any") IS 'the text that the triggers hash for these values';

--
-- Triggers to write by hand.
--

CREATE FUNCTION bf_dedup() RETURNS trigger
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_dedup() IS 'trigger (filter, column...): skip rows already seen';

CREATE FUNCTION bf_dedup_verified() RETURNS trigger
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_dedup_verified() IS
'trigger (filter, column...): skip rows that both the filter and the table have';

CREATE FUNCTION bf_track() RETURNS trigger
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_track() IS 'trigger (filter, column...): record rows as they come';

--
-- What the triggers of a guard are made of.
--

CREATE FUNCTION bf_guard() RETURNS trigger
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_guard() IS
'bf_dedup, as release 1.1 stored it for bf_dedup_table';

CREATE FUNCTION bf_guard_verified() RETURNS trigger
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_guard_verified() IS
'bf_dedup_verified, as release 1.1 stored it for bf_dedup_table';

CREATE FUNCTION bf_row_stored(oid) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE STRICT;
COMMENT ON FUNCTION bf_row_stored(oid) IS
'condition of an AFTER trigger: record the key of the row just stored in this table';

CREATE FUNCTION bf_row_stored() RETURNS trigger
AS 'MODULE_PATHNAME', 'bf_row_stored_trigger' LANGUAGE c;
COMMENT ON FUNCTION bf_row_stored() IS 'function of the trigger that has this condition';

CREATE FUNCTION bf_unique_trigger() RETURNS trigger
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_unique_trigger() IS 'used by guards: checks a row, or empties the filter';

CREATE FUNCTION bf_unique_inserted(regclass, oid, tid) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION bf_unique_inserted(regclass, oid, tid) IS
'used by guards: records a row that was stored';

CREATE FUNCTION bf_unique_updated(regclass, oid, tid, oid, tid) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION bf_unique_updated(regclass, oid, tid, oid, tid) IS
'used by guards: records a change of key';

CREATE FUNCTION bf_unique_deleted(regclass, oid, tid) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION bf_unique_deleted(regclass, oid, tid) IS
'used by guards: notes a row that was deleted or moved';

CREATE FUNCTION bf_unique_definition(
    exact boolean, on_duplicate text, moves boolean, rejects regclass, VARIADIC key "any"
) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_unique_definition(boolean, text, boolean, regclass, "any") IS
'bf_guard_definition, as release 1.1 stored it';

CREATE FUNCTION bf_guard_definition(
    options text, rejects regclass, freed regclass, VARIADIC key "any"
) RETURNS boolean
AS 'MODULE_PATHNAME', 'bf_unique_definition' LANGUAGE c;
COMMENT ON FUNCTION bf_guard_definition(text, regclass, regclass, "any") IS
'used by guards: holds the options and the key';

CREATE FUNCTION bf_freed_changed() RETURNS trigger
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_freed_changed() IS 'used by guards: notices SQL that changes the freed keys';

--
-- Event triggers.
--

CREATE FUNCTION bf_ddl_event() RETURNS event_trigger
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_ddl_event() IS 'has guards and filters follow the changes to their tables';

CREATE EVENT TRIGGER bf_ddl_start ON ddl_command_start EXECUTE FUNCTION bf_ddl_event();
COMMENT ON EVENT TRIGGER bf_ddl_start IS 'starts to watch for changes to guards and filters';
ALTER EVENT TRIGGER bf_ddl_start ENABLE ALWAYS;

CREATE EVENT TRIGGER bf_ddl_end ON ddl_command_end EXECUTE FUNCTION bf_ddl_event();
COMMENT ON EVENT TRIGGER bf_ddl_end IS 'has guards and filters follow what the command changed';
ALTER EVENT TRIGGER bf_ddl_end ENABLE ALWAYS;

CREATE EVENT TRIGGER bf_sql_drop ON sql_drop EXECUTE FUNCTION bf_ddl_event();
COMMENT ON EVENT TRIGGER bf_sql_drop IS 'notices storage that is dropped without its filter';
ALTER EVENT TRIGGER bf_sql_drop ENABLE ALWAYS;

--
-- A filter as a plain value, with no Redis.
--

CREATE FUNCTION bf_contains(filter bloomfilter, value text) RETURNS boolean
AS 'MODULE_PATHNAME', 'bf_contains_text' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10
SUPPORT bf_support;
COMMENT ON FUNCTION bf_contains(bloomfilter, text) IS 'whether the value is probably in the filter';

CREATE FUNCTION bf_contains(filter bloomfilter, value bytea) RETURNS boolean
AS 'MODULE_PATHNAME', 'bf_contains_bytea' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10
SUPPORT bf_support;
COMMENT ON FUNCTION bf_contains(bloomfilter, bytea) IS
'whether the value is probably in the filter';

CREATE AGGREGATE bf_union_agg(filter bloomfilter) (
    SFUNC = bf_union, STYPE = bloomfilter, COMBINEFUNC = bf_union, PARALLEL = SAFE
);
COMMENT ON AGGREGATE bf_union_agg(bloomfilter) IS 'a filter with the values of all';

CREATE FUNCTION bf_agg_step(bloomfilter, text, double precision, double precision)
RETURNS bloomfilter
AS 'MODULE_PATHNAME', 'bf_agg_step_text' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10;
COMMENT ON FUNCTION bf_agg_step(bloomfilter, text, float8, float8) IS
'transition function of bf_agg';

CREATE FUNCTION bf_agg_step(bloomfilter, bytea, double precision, double precision)
RETURNS bloomfilter
AS 'MODULE_PATHNAME', 'bf_agg_step_bytea' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10;
COMMENT ON FUNCTION bf_agg_step(bloomfilter, bytea, float8, float8) IS
'transition function of bf_agg';

CREATE AGGREGATE bf_agg(value text, capacity double precision, error_rate double precision) (
    SFUNC = bf_agg_step, STYPE = bloomfilter, COMBINEFUNC = bf_union, PARALLEL = SAFE
);
COMMENT ON AGGREGATE bf_agg(text, double precision, double precision)
IS 'a bloomfilter that holds the values';

CREATE AGGREGATE bf_agg(value bytea, capacity double precision, error_rate double precision) (
    SFUNC = bf_agg_step, STYPE = bloomfilter, COMBINEFUNC = bf_union, PARALLEL = SAFE
);
COMMENT ON AGGREGATE bf_agg(bytea, double precision, double precision)
IS 'a bloomfilter that holds the values';

--
-- URLs as keys.
--

CREATE FUNCTION bf_url(url text, tracking text [] DEFAULT '{utm_*,gclid,fbclid}') RETURNS text
AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION bf_url(text, text []) IS 'one spelling for each URL';

CREATE FUNCTION bf_fingerprint(
    url text, method text DEFAULT 'GET', body text DEFAULT '', scheme text DEFAULT ''
) RETURNS text
AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 30;
COMMENT ON FUNCTION bf_fingerprint(text, text, text, text) IS 'Scrapy''s fingerprint of a request';

CREATE FUNCTION bf_fingerprint(url text, method text, body bytea, scheme text DEFAULT '')
RETURNS text
AS 'MODULE_PATHNAME', 'bf_fingerprint_bytea' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 30;
COMMENT ON FUNCTION bf_fingerprint(text, text, bytea, text) IS 'Scrapy''s fingerprint of a request';

--
-- Monitoring.
--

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
COMMENT ON FUNCTION bf_stats() IS 'counters of this backend';

CREATE FUNCTION bf_check(
    server text DEFAULT 'bf_server',
    OUT node text,
    OUT item text,
    OUT status text,
    OUT detail text,
    OUT remedy text
) RETURNS SETOF record
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED ROWS 8;
COMMENT ON FUNCTION bf_check(text) IS
'health of a Redis server, a row a check, each with its remedy';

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

CREATE FUNCTION bf_filter_status(
    filter regclass,
    guard_problem text DEFAULT NULL,
    OUT kind text,
    OUT state text,
    OUT detail text,
    OUT remedy text,
    OUT estimated_count bigint,
    OUT fullness double precision,
    OUT current_error_rate double precision,
    OUT publish_lag interval,
    OUT lookups bigint,
    OUT rows_skipped bigint,
    OUT rows_passed bigint,
    OUT outages bigint,
    OUT round_trips bigint,
    OUT wait_ms double precision,
    OUT latency_ms double precision,
    OUT memory text,
    OUT publisher text
)
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 10000;
COMMENT ON FUNCTION bf_filter_status(regclass, text) IS 'examines one filter for bf_status';

CREATE VIEW bf_status AS
-- Of the tables that share a filter, show one that has a problem, or else the oldest.
WITH chosen_guards AS MATERIALIZED (
    SELECT DISTINCT ON (filter) filter, relation, key, problem
    FROM bf_guards()
    ORDER BY filter, problem, relation
)

SELECT
    f.filter,
    s.kind,
    g.relation,
    g.key,
    s.state,
    s.detail,
    s.remedy,
    s.estimated_count,
    s.fullness,
    s.current_error_rate,
    s.publish_lag,
    s.lookups,
    s.rows_skipped,
    s.rows_passed,
    s.outages,
    s.round_trips,
    s.wait_ms,
    s.latency_ms,
    s.memory,
    s.publisher,
    f.server,
    f.key AS redis_key
FROM bf_filters AS f
LEFT JOIN chosen_guards AS g
    ON f.filter::pg_catalog.oid OPERATOR(pg_catalog.=) g.filter::pg_catalog.oid
CROSS JOIN LATERAL bf_filter_status(f.filter, g.problem) AS s
WHERE s.state IS NOT NULL;
COMMENT ON VIEW bf_status IS 'the health and use of each filter that the role has a right on';

--
-- What every role may use, whatever the installer's default privileges are.
--

DO $$
DECLARE
    caller_path CONSTANT pg_catalog.text := pg_catalog.current_setting('search_path');
    object pg_catalog.text;
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    FOR object IN
        SELECT CASE WHEN p.oid IS NULL THEN 'SELECT ON ' || c.oid::regclass
            ELSE 'EXECUTE ON FUNCTION ' || p.oid::regprocedure END
        FROM pg_depend d
        JOIN pg_extension e ON (d.refclassid, d.refobjid) = (e.tableoid, e.oid)
        LEFT JOIN pg_class c ON (d.classid, d.objid) = (c.tableoid, c.oid)
        LEFT JOIN pg_proc p ON (d.classid, d.objid) = (p.tableoid, p.oid)
            AND p.prorettype <> 'trigger'::regtype
        WHERE d.deptype = 'e' AND e.extname = 'bloomredis' AND coalesce(c.relname, p.proname) IN (
            -- Whoever may write to a guarded table runs these.
            'bf_row_stored', 'bf_unique_inserted', 'bf_unique_updated', 'bf_unique_deleted',
            'bf_unique_definition', 'bf_guard_definition',
            -- These check the caller's rights themselves, or show only what the catalogs do.
            'bf_filters', 'bf_status', 'bf_filter_status', 'bf_guards', 'bf_unique_keys')
        -- An administrator may have revoked what an earlier release granted.
        AND (d.classid, d.objid) NOT IN (SELECT classoid, objoid FROM pg_init_privs)
    LOOP
        EXECUTE format('GRANT %s TO public', object);
    END LOOP;
    PERFORM set_config('search_path', caller_path, true);
END
$$;
