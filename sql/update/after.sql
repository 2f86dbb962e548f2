-- Every update ends here: each retired function hands its owner and privileges to the function
-- that now has its name, and is dropped.

SET LOCAL search_path = pg_catalog, pg_temp;

DO $$
DECLARE
    f record;
    item record;
BEGIN
    FOR f IN
        SELECT new.oid::regprocedure AS name, old.proowner::regrole AS owner,
            coalesce(old.proacl, acldefault('f', old.proowner)) AS proacl,
            -- The new function's may differ through ALTER DEFAULT PRIVILEGES.
            old.proacl IS DISTINCT FROM i.initprivs
                OR old.proacl IS DISTINCT FROM new.proacl AS has_own_privileges
        FROM pg_temp.bf_retired r
        JOIN pg_proc old ON old.oid = r.oid
        JOIN pg_proc new ON new.proname = r.proname
        LEFT JOIN pg_init_privs i ON (i.classoid, i.objoid) = (old.tableoid, old.oid)
        WHERE (new.tableoid, new.oid) IN (TABLE pg_temp.bf_members)
        AND (new.tableoid, new.oid) NOT IN (TABLE pg_temp.bf_old_members)
    LOOP
        EXECUTE format('ALTER ROUTINE %s OWNER TO %s', f.name, f.owner);
        CONTINUE WHEN NOT f.has_own_privileges;
        FOR item IN
            SELECT 1 AS step, 'REVOKE ALL ON ROUTINE %s FROM %s' AS command, a.*
            FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner))) a
            WHERE oid = f.name
            UNION ALL
            SELECT 2, 'GRANT ALL ON ROUTINE %s TO %s'
                || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END, *
            FROM aclexplode(f.proacl)
            ORDER BY step
        LOOP
            EXECUTE format(item.command, f.name,
                CASE item.grantee WHEN 0 THEN 'public' ELSE item.grantee::regrole::text END);
        END LOOP;

        -- PostgreSQL takes what a script grants for the extension's own, and leaves it out of
        -- dumps.  Leaving the extension makes it forget that, but ALTER EXTENSION ADD would not.
        EXECUTE format('ALTER EXTENSION bloomredis DROP ROUTINE %s', f.name);
        INSERT INTO pg_depend
        SELECT 'pg_proc'::regclass, f.name, 0, tableoid, oid, 0, 'e'
        FROM pg_extension WHERE extname = 'bloomredis';
    END LOOP;

    FOR f IN TABLE pg_temp.bf_retired LOOP
        BEGIN
            EXECUTE format('DROP ROUTINE %s', f.oid::regprocedure);
        EXCEPTION WHEN dependent_objects_still_exist THEN
            RAISE dependent_objects_still_exist USING
                MESSAGE = format('cannot replace function %s, which is in use', f.proname),
                DETAIL = (SELECT string_agg(pg_describe_object(classid, objid, 0), E'\n')
                    FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid = f.oid),
                HINT = 'Drop those objects, run the update, and create them again.';
        END;
    END LOOP;
END
$$;

DROP TABLE pg_temp.bf_retired, pg_temp.bf_old_members;
DROP VIEW pg_temp.bf_members;
