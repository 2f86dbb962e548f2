-- What only a database of 1.1 needs.  The new definitions are in place.

SET LOCAL search_path = pg_catalog, pg_temp;

-- A session or worker that still has the old library keeps owned filters in memory of its own, and
-- would write that over what the new library commits.
DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_shmem_allocations WHERE name = 'bloomredis areas')
        AND EXISTS (SELECT FROM @extschema@.bf_filters WHERE options ? 'storage')
    THEN
        RAISE object_in_use USING
            MESSAGE = 'the library of bloomredis 1.1 may still be using owned filters',
            HINT = 'Restart PostgreSQL, and run the update again.';
    END IF;
END
$$;
