-- Convert the filters and guards of any earlier release.  The new definitions are in place, and
-- the retired functions still exist.  Name ours as @extschema@.name.

SET LOCAL search_path = pg_catalog, pg_temp;

-- A classic filter of the default shape gets the default error rate, and so does bf_default.
DO $$
DECLARE
    f regclass;
BEGIN
    FOR f IN
        SELECT filter FROM @extschema@.bf_filters
        WHERE filter = '@extschema@.bf_default'::regclass AND layout = 'classic'
            OR options @> '{"bits": "30", "hashes": "6"}' AND options ->> 'blocks' IN ('0', '1')
            AND NOT options ? 'seeds'
    LOOP
        EXECUTE format('ALTER FOREIGN TABLE %s OPTIONS (ADD error_rate ''1e-06'')', f);
    END LOOP;
END
$$;

-- Make guards of the triggers that bf_dedup_table installed.
CREATE FUNCTION @extschema@.bf_convert_triggers() RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c;
SELECT @extschema@.bf_convert_triggers();
DROP FUNCTION @extschema@.bf_convert_triggers();
