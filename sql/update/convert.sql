-- Convert the filters and guards of any earlier release.  The new definitions are in place, and
-- the retired functions still exist.  Name ours as @extschema@.name.  The user may have renamed
-- bf_default, and no session can alter a temporary filter of another, even one that has crashed.

SET LOCAL search_path = pg_catalog, pg_temp;

-- A classic filter of the default shape gets the default error rate, and so does bf_default.
DO $$
DECLARE
    f regclass;
BEGIN
    FOR f IN
        SELECT filter FROM @extschema@.bf_filters
        JOIN pg_class AS c ON c.oid = filter AND NOT pg_is_other_temp_schema(c.relnamespace)
        WHERE filter = to_regclass('@extschema@.bf_default') AND layout = 'classic'
            OR options @> '{"bits": "30", "hashes": "6"}' AND options ->> 'blocks' IN ('0', '1')
            AND NOT options ? 'seeds'
    LOOP
        EXECUTE format('ALTER FOREIGN TABLE %s OPTIONS (ADD error_rate ''1e-06'')', f);
    END LOOP;
END
$$;

-- A sized filter that names no error rate was made at the old default.
DO $$
DECLARE
    f regclass;
BEGIN
    FOR f IN
        SELECT filter FROM @extschema@.bf_filters WHERE layout ~* 'sized' AND error_rate IS NULL
    LOOP
        EXECUTE format('ALTER FOREIGN TABLE %s OPTIONS (ADD error_rate ''0.001'')', f);
    END LOOP;
END
$$;

-- Make guards of the triggers that bf_dedup_table installed.
CREATE FUNCTION @extschema@.bf_convert_triggers() RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c;
SELECT @extschema@.bf_convert_triggers();
DROP FUNCTION @extschema@.bf_convert_triggers();

-- Register each shared filter here, unless 1.1's option "database" shows that this is a copy.  That
-- option then stays, and has the copy refused.  bf_default goes to the first database that writes.
DO $$
DECLARE
    f record;
BEGIN
    FOR f IN
        SELECT filter, options ? 'database' AS has_option, here,
            (SELECT seqstart FROM pg_sequence
             WHERE seqrelid = '@extschema@.bf_history'::regclass) AS installation
        FROM @extschema@.bf_filters
        JOIN pg_class AS c ON c.oid = filter AND NOT pg_is_other_temp_schema(c.relnamespace),
        format('%s/%s/%s/%s', (pg_control_system()).system_identifier,
            (SELECT oid FROM pg_database WHERE datname = current_database()), filter::oid,
            hashtext(key)) AS here
        WHERE NOT options ? 'owned' AND coalesce(options ->> 'database', here) = here
    LOOP
        IF f.has_option THEN
            EXECUTE format('ALTER FOREIGN TABLE %s OPTIONS (DROP database)', f.filter);
        END IF;
        IF f.filter IS DISTINCT FROM to_regclass('@extschema@.bf_default') THEN
            EXECUTE format('ALTER FOREIGN TABLE %s OPTIONS (ADD registered ''%s/%s/0/0'')',
                f.filter, f.here, f.installation);
        END IF;
    END LOOP;
END
$$;
