
-- Moving values between filters, and through tables and files.

CREATE FUNCTION bf_merge(target regclass, source regclass) RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE;
COMMENT ON FUNCTION bf_merge(regclass, regclass)
IS 'add the values of a filter of the same shape when the transaction commits';

CREATE FUNCTION bf_export(filter regclass) RETURNS SETOF bytea
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION bf_export(regclass) IS 'the contents of a filter, as parts for bf_import';

CREATE FUNCTION bf_import(filter regclass, part bytea) RETURNS bigint
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE;
COMMENT ON FUNCTION bf_import(regclass, bytea)
IS 'replace the contents of a filter by an export, part by part; returns the parts still missing';
