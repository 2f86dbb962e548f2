-- What only a database of 1.0 needs.  The new definitions are in place.

SET LOCAL search_path = pg_catalog, pg_temp;

-- Record that each filter belongs to this database, so that a copy of the database can tell.
DO $$
DECLARE
    f record;
BEGIN
    FOR f IN
        SELECT filter, key FROM @extschema@.bf_filters
        WHERE filter <> '@extschema@.bf_default'::regclass AND NOT options ? 'database'
    LOOP
        EXECUTE format('ALTER FOREIGN TABLE %s OPTIONS (ADD database ''%s/%s/%s/%s'')',
            f.filter, (pg_control_system()).system_identifier,
            (SELECT oid FROM pg_database WHERE datname = current_database()),
            f.filter::oid, hashtext(f.key));
    END LOOP;
END
$$;
