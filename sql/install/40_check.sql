
-- A server's health.

CREATE FUNCTION bf_check(
    server text DEFAULT 'bf_server',
    OUT node text,
    OUT item text,
    OUT status text,
    OUT detail text,
    OUT remedy text
) RETURNS SETOF record
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED ROWS 8;
COMMENT ON FUNCTION bf_check IS 'health of a Redis server, a row a check, each with its remedy';
