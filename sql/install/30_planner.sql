-- The planner's link to the library, for the read-ahead node and the checks of plans and cursors.

CREATE FUNCTION bf_support(internal) RETURNS internal
AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION bf_support(internal) IS 'planner support for look-ups, inserts and claims';

ALTER FUNCTION bf_exists(text) SUPPORT bf_support;
ALTER FUNCTION bf_exists(bytea) SUPPORT bf_support;
ALTER FUNCTION bf_exists(regclass, text) SUPPORT bf_support;
ALTER FUNCTION bf_exists(regclass, bytea) SUPPORT bf_support;

ALTER FUNCTION bf_insert(text) SUPPORT bf_support;
ALTER FUNCTION bf_insert(bytea) SUPPORT bf_support;
ALTER FUNCTION bf_insert(regclass, text) SUPPORT bf_support;
ALTER FUNCTION bf_insert(regclass, bytea) SUPPORT bf_support;

ALTER FUNCTION bf_claim(text) SUPPORT bf_support;
ALTER FUNCTION bf_claim(bytea) SUPPORT bf_support;
ALTER FUNCTION bf_claim(regclass, text) SUPPORT bf_support;
ALTER FUNCTION bf_claim(regclass, bytea) SUPPORT bf_support;

ALTER FUNCTION bf_remove(text) SUPPORT bf_support;
ALTER FUNCTION bf_remove(bytea) SUPPORT bf_support;
ALTER FUNCTION bf_remove(regclass, text) SUPPORT bf_support;
ALTER FUNCTION bf_remove(regclass, bytea) SUPPORT bf_support;

ALTER FUNCTION bf_count(text) SUPPORT bf_support;
ALTER FUNCTION bf_count(bytea) SUPPORT bf_support;
ALTER FUNCTION bf_count(regclass, text) SUPPORT bf_support;
ALTER FUNCTION bf_count(regclass, bytea) SUPPORT bf_support;

ALTER FUNCTION bf_exists_many(anycompatiblearray) SUPPORT bf_support;
ALTER FUNCTION bf_exists_many(regclass, anycompatiblearray) SUPPORT bf_support;
ALTER FUNCTION bf_insert_many(anycompatiblearray) SUPPORT bf_support;
ALTER FUNCTION bf_insert_many(regclass, anycompatiblearray) SUPPORT bf_support;
ALTER FUNCTION bf_claim_many(anycompatiblearray) SUPPORT bf_support;
ALTER FUNCTION bf_claim_many(regclass, anycompatiblearray) SUPPORT bf_support;
