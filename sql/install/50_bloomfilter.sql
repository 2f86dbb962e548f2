
-- A filter as a plain value, with no Redis.

CREATE TYPE bloomfilter;

CREATE FUNCTION bloomfilter_in(cstring) RETURNS bloomfilter
AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloomfilter_in(cstring) IS 'text input of bloomfilter';

CREATE FUNCTION bloomfilter_out(bloomfilter) RETURNS cstring
AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloomfilter_out(bloomfilter) IS 'text output of bloomfilter';

CREATE FUNCTION bloomfilter_recv(internal) RETURNS bloomfilter
AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloomfilter_recv(internal) IS 'binary input of bloomfilter';

CREATE FUNCTION bloomfilter_send(bloomfilter) RETURNS bytea
AS 'byteasend' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloomfilter_send(bloomfilter) IS 'binary output of bloomfilter';

-- Stored uncompressed: a well-filled filter is noise, and a look-up can then read just one window.
CREATE TYPE bloomfilter (
    INPUT = bloomfilter_in,
    OUTPUT = bloomfilter_out,
    RECEIVE = bloomfilter_recv,
    SEND = bloomfilter_send,
    STORAGE = external
);
COMMENT ON TYPE bloomfilter IS 'a Bloom filter as a value; bf_agg makes one';

CREATE FUNCTION bloomfilter_from_bytea(bytea) RETURNS bloomfilter
AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloomfilter_from_bytea(bytea) IS 'the bloomfilter with this binary form';

CREATE CAST (bytea AS bloomfilter) WITH FUNCTION bloomfilter_from_bytea(bytea);
COMMENT ON CAST (bytea AS bloomfilter) IS 'the bloomfilter with this binary form';

CREATE CAST (bloomfilter AS bytea) WITHOUT FUNCTION;
COMMENT ON CAST (bloomfilter AS bytea) IS 'the binary form of a bloomfilter';

CREATE FUNCTION bf_contains(filter bloomfilter, value text) RETURNS boolean
AS 'MODULE_PATHNAME', 'bf_contains_text' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10
SUPPORT bf_support;
COMMENT ON FUNCTION bf_contains(bloomfilter, text) IS 'whether the value is probably in the filter';

CREATE FUNCTION bf_contains(filter bloomfilter, value bytea) RETURNS boolean
AS 'MODULE_PATHNAME', 'bf_contains_bytea' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10
SUPPORT bf_support;
COMMENT ON FUNCTION bf_contains(bloomfilter, bytea)
IS 'whether the value is probably in the filter';

CREATE FUNCTION bf_union(bloomfilter, bloomfilter) RETURNS bloomfilter
AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 100;
COMMENT ON FUNCTION bf_union(bloomfilter, bloomfilter) IS 'a filter with the values of both';

CREATE OPERATOR || (LEFTARG = bloomfilter, RIGHTARG = bloomfilter, FUNCTION = bf_union);
COMMENT ON OPERATOR || (bloomfilter, bloomfilter) IS 'a filter with the values of both';

CREATE AGGREGATE bf_union_agg(filter bloomfilter) (
    SFUNC = bf_union, STYPE = bloomfilter, COMBINEFUNC = bf_union, PARALLEL = SAFE
);
COMMENT ON AGGREGATE bf_union_agg(bloomfilter) IS 'a filter with the values of all';

CREATE FUNCTION bf_agg_step(bloomfilter, text, double precision, double precision)
RETURNS bloomfilter
AS 'MODULE_PATHNAME', 'bf_agg_step_text' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10;
COMMENT ON FUNCTION bf_agg_step(bloomfilter, text, double precision, double precision)
IS 'transition function of bf_agg';

CREATE FUNCTION bf_agg_step(bloomfilter, bytea, double precision, double precision)
RETURNS bloomfilter
AS 'MODULE_PATHNAME', 'bf_agg_step_bytea' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10;
COMMENT ON FUNCTION bf_agg_step(bloomfilter, bytea, double precision, double precision)
IS 'transition function of bf_agg';

CREATE AGGREGATE bf_agg(value text, capacity double precision, error_rate double precision) (
    SFUNC = bf_agg_step, STYPE = bloomfilter, COMBINEFUNC = bf_union, PARALLEL = SAFE
);
COMMENT ON AGGREGATE bf_agg(text, double precision, double precision)
IS 'a bloomfilter that holds the values';

CREATE AGGREGATE bf_agg(value bytea, capacity double precision, error_rate double precision) (
    SFUNC = bf_agg_step, STYPE = bloomfilter, COMBINEFUNC = bf_union, PARALLEL = SAFE
);
COMMENT ON AGGREGATE bf_agg(bytea, double precision, double precision)
IS 'a bloomfilter that holds the values';
