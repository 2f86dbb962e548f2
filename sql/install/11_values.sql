-- Look-ups and inserts.  Parallel workers cannot see the inserts that wait in their leader.
-- A high COST has a write run after the other conditions of its WHERE clause.

CREATE FUNCTION bf_exists(value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED COST 20;
COMMENT ON FUNCTION bf_exists(text) IS
'whether the default filter has probably seen the value';

CREATE FUNCTION bf_exists(value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED COST 20;
COMMENT ON FUNCTION bf_exists(bytea) IS
'whether the default filter has probably seen the value';

CREATE FUNCTION bf_exists(filter regclass, value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED COST 20;
COMMENT ON FUNCTION bf_exists(regclass, text) IS
'whether the filter has probably seen the value';

CREATE FUNCTION bf_exists(filter regclass, value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED COST 20;
COMMENT ON FUNCTION bf_exists(regclass, bytea) IS
'whether the filter has probably seen the value';

CREATE FUNCTION bf_insert(value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_insert(text) IS
'add the value to the default filter at commit; true if it is new';

CREATE FUNCTION bf_insert(value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_insert(bytea) IS
'add the value to the default filter at commit; true if it is new';

CREATE FUNCTION bf_insert(filter regclass, value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_insert(regclass, text) IS
'add the value to the filter at commit; true if it is new';

CREATE FUNCTION bf_insert(filter regclass, value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_insert(regclass, bytea) IS
'add the value to the filter at commit; true if it is new';

CREATE FUNCTION bf_claim(value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_claim(text) IS
'add the value to the default filter now; true for at most one caller';

CREATE FUNCTION bf_claim(value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_claim(bytea) IS
'add the value to the default filter now; true for at most one caller';

CREATE FUNCTION bf_claim(filter regclass, value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_claim(regclass, text) IS
'add the value to the filter now; true for at most one caller';

CREATE FUNCTION bf_claim(filter regclass, value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_claim(regclass, bytea) IS
'add the value to the filter now; true for at most one caller';

CREATE FUNCTION bf_remove(value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_remove(text) IS
'take the value out of the default filter once, at commit; false if absent';

CREATE FUNCTION bf_remove(value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_remove(bytea) IS
'take the value out of the default filter once, at commit; false if absent';

CREATE FUNCTION bf_remove(filter regclass, value text) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_remove(regclass, text) IS
'take the value out of the filter once, at commit; false if absent';

CREATE FUNCTION bf_remove(filter regclass, value bytea) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_remove(regclass, bytea) IS
'take the value out of the filter once, at commit; false if absent';

CREATE FUNCTION bf_count(value text) RETURNS integer
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED COST 20;
COMMENT ON FUNCTION bf_count(text) IS
'at least how often the value was added to the default filter';

CREATE FUNCTION bf_count(value bytea) RETURNS integer
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED COST 20;
COMMENT ON FUNCTION bf_count(bytea) IS
'at least how often the value was added to the default filter';

CREATE FUNCTION bf_count(filter regclass, value text) RETURNS integer
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED COST 20;
COMMENT ON FUNCTION bf_count(regclass, text) IS
'at least how often the value was added to the filter';

CREATE FUNCTION bf_count(filter regclass, value bytea) RETURNS integer
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED COST 20;
COMMENT ON FUNCTION bf_count(regclass, bytea) IS
'at least how often the value was added to the filter';

-- With an overload each for text[] and bytea[], a literal such as '{a,b}' would be ambiguous.

CREATE FUNCTION bf_exists_many(items anycompatiblearray) RETURNS boolean []
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED COST 100;
COMMENT ON FUNCTION bf_exists_many(anycompatiblearray) IS
'bf_exists for each text or bytea of an array, in order';

CREATE FUNCTION bf_exists_many(filter regclass, items anycompatiblearray) RETURNS boolean []
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED COST 100;
COMMENT ON FUNCTION bf_exists_many(regclass, anycompatiblearray) IS
'bf_exists for each text or bytea of an array, in order';

CREATE FUNCTION bf_insert_many(items anycompatiblearray) RETURNS boolean []
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_insert_many(anycompatiblearray) IS
'bf_insert for each text or bytea of an array, in order';

CREATE FUNCTION bf_insert_many(filter regclass, items anycompatiblearray) RETURNS boolean []
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_insert_many(regclass, anycompatiblearray) IS
'bf_insert for each text or bytea of an array, in order';

CREATE FUNCTION bf_claim_many(items anycompatiblearray) RETURNS boolean []
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_claim_many(anycompatiblearray) IS
'bf_claim for each text or bytea of an array, in order';

CREATE FUNCTION bf_claim_many(filter regclass, items anycompatiblearray) RETURNS boolean []
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000;
COMMENT ON FUNCTION bf_claim_many(regclass, anycompatiblearray) IS
'bf_claim for each text or bytea of an array, in order';
