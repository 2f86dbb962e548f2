-- Convert the filters and guards of any earlier release.  The new definitions are in place, and
-- the retired functions still exist.  Name ours as @extschema@.name.

SET LOCAL search_path = pg_catalog, pg_temp;
