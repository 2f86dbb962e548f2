\echo Use "ALTER EXTENSION bloomredis UPDATE" to load this file. \quit

-- Every update starts here: clear the way for the definitions of this release.

SET LOCAL search_path = pg_catalog, pg_temp;

CREATE TEMPORARY VIEW bf_members AS
SELECT d.classid, d.objid
FROM pg_depend AS d
INNER JOIN pg_extension AS e ON d.refclassid = e.tableoid AND d.refobjid = e.oid
WHERE d.deptype = 'e' AND e.extname = 'bloomredis';

CREATE TEMPORARY TABLE bf_old_members AS TABLE pg_temp.bf_members;

-- Functions of earlier releases that are gone, or whose arguments or result have changed.  They
-- make way under another name, since views and triggers still use them, and after.sql drops them.
CREATE TEMPORARY TABLE bf_retired AS
SELECT p.oid, p.proname
FROM pg_proc AS p
WHERE (p.tableoid, p.oid) IN (SELECT classid, objid FROM pg_temp.bf_members)
    AND format('%s(%s)', p.proname, oidvectortypes(p.proargtypes)) = any(ARRAY[
        -- As in 'bf_drop(regclass)', with types spelled as psql shows them.
        'bf_unique(regclass, text, boolean, text, text, boolean, double precision, '
        || 'double precision, interval, text, text)',
        'bf_dedup_table(regclass, anycompatible, double precision, double precision, boolean, '
        || 'text, boolean, boolean, interval, text, text, text)',
        'bf_verify(regclass)', 'bf_dedup_triggers()',
        'bf_follow_ddl()', 'bf_storage_follow()', 'bf_unique_event()',
        'bf_watch_matview()',
        'bf_create(text, double precision, double precision, boolean, boolean, interval, text, '
        || 'text, text)',
        'bf_create_classic(text, text, integer, integer, integer, bigint[], text, text, text)',
        'bf_attach_scrapy(text, text, text, integer, integer, text, text)'
    ]::text []);

DO $$
DECLARE
    old record;
BEGIN
    FOR old IN TABLE pg_temp.bf_retired LOOP
        EXECUTE format('ALTER ROUTINE %s RENAME TO bf_retired_%s', old.oid::regprocedure, old.oid);
    END LOOP;

    -- Event triggers have no CREATE OR REPLACE.
    FOR old IN
        SELECT evtname FROM pg_event_trigger WHERE (tableoid, oid) IN (TABLE pg_temp.bf_members)
    LOOP
        EXECUTE format('DROP EVENT TRIGGER %I', old.evtname);
    END LOOP;
END
$$;

SET LOCAL search_path = @extschema@, pg_temp;
