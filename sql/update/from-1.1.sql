-- What only a database of 1.1 needs.  The new definitions are in place.

SET LOCAL search_path = pg_catalog, pg_temp;

-- A session or worker that still has the old library keeps owned filters in memory of its own, and
-- would write that over what the new library commits.
CREATE FUNCTION @extschema@.bf_shut_out_old_library() RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c;
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM @extschema@.bf_filters WHERE options ? 'storage') THEN
        RETURN;
    ELSIF EXISTS (SELECT FROM pg_shmem_allocations WHERE name = 'bloomredis areas' AND size > 1)
    THEN
        RAISE object_in_use USING
            MESSAGE = 'the library of bloomredis 1.1 may still be using owned filters',
            HINT = 'Restart PostgreSQL, and run the update again.';
    END IF;
    PERFORM @extschema@.bf_shut_out_old_library();
END
$$;
DROP FUNCTION @extschema@.bf_shut_out_old_library();

-- bf_url spells some URLs differently now, and bf_fingerprint needs its scheme.  Name whatever has
-- stored a result of the one, or calls the other in the old way.  A function with a string for its
-- body has no dependencies, so we go by the names in it.
DO $$
DECLARE
    old record;
BEGIN
    FOR old IN
        WITH RECURSIVE caller (oid, proname) AS (
            SELECT oid, proname FROM pg_proc
            WHERE proname = 'bf_url' AND (tableoid, oid) IN (TABLE pg_temp.bf_members)
            UNION
            SELECT p.oid, p.proname FROM caller, pg_proc AS p
            WHERE p.pronamespace <> 'pg_catalog'::regnamespace AND p.provolatile = 'i'
              AND (p.tableoid, p.oid) NOT IN (TABLE pg_temp.bf_members)
              AND strpos(lower(coalesce(pg_get_function_sqlbody(p.oid), p.prosrc)),
                         lower(caller.proname)) > 0)
        SELECT DISTINCT
            c.oid::regclass AS relation,
            c.relkind,
            pg_describe_object(d.classid, d.objid, d.objsubid) AS object
        FROM caller
        JOIN pg_depend AS d ON d.refclassid = 'pg_proc'::regclass AND d.refobjid = caller.oid
        LEFT JOIN pg_rewrite AS r ON (r.tableoid, r.oid) = (d.classid, d.objid)
        LEFT JOIN pg_class AS c
            ON c.oid = r.ev_class OR (c.tableoid, c.oid) = (d.classid, d.objid)
        LEFT JOIN pg_attrdef AS e ON (e.tableoid, e.oid) = (d.classid, d.objid)
        LEFT JOIN pg_attribute AS a ON (a.attrelid, a.attnum) = (e.adrelid, e.adnum)
        WHERE c.relkind IN ('i', 'I') AND NOT c.relispartition
           OR c.relkind = 'm' OR c.relkind IN ('r', 'p') AND r.oid IS NULL
           OR a.attgenerated = 's' OR d.classid = 'pg_constraint'::regclass
        ORDER BY object
    LOOP
        RAISE WARNING '% depends on bf_url, which has changed',
            CASE WHEN old.relkind = 'm' THEN 'materialized view ' || old.relation ELSE old.object END
        USING HINT = CASE
            WHEN old.relkind IN ('i', 'I') THEN format('Run: REINDEX INDEX %s;', old.relation)
            WHEN old.relkind = 'm' THEN format('Run: REFRESH MATERIALIZED VIEW %s;', old.relation)
            ELSE 'Write the rows again, so that they follow the new spellings.' END;
    END LOOP;

    FOR old IN
        SELECT DISTINCT pg_describe_object(d.classid, d.objid, d.objsubid) AS object
        FROM pg_depend AS d
        JOIN pg_proc AS p ON (p.tableoid, p.oid) = (d.refclassid, d.refobjid)
        WHERE p.proname = 'bf_fingerprint' AND (p.tableoid, p.oid) IN (TABLE pg_temp.bf_members)
          AND coalesce(CASE d.classid::regclass
                WHEN 'pg_class'::regclass THEN pg_get_indexdef(d.objid)
                WHEN 'pg_rewrite'::regclass THEN pg_get_ruledef(d.objid)
                WHEN 'pg_trigger'::regclass THEN pg_get_triggerdef(d.objid)
                WHEN 'pg_constraint'::regclass THEN pg_get_constraintdef(d.objid)
                WHEN 'pg_proc'::regclass THEN pg_get_function_sqlbody(d.objid)
                ELSE (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE oid = d.objid)
              END, '') NOT LIKE '%''scrapy%'
        ORDER BY object
    LOOP
        RAISE WARNING '% calls bf_fingerprint, which now needs a scheme', old.object
        USING HINT = 'Create it again with scheme => ''scrapy'', which was the default.';
    END LOOP;
END
$$;
