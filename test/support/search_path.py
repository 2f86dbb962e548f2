"""Objects that a hostile user could put on the search path."""

# Gives every built-in function and operator, and the names below, a namesake in schema trap that
# raises an error. Those with polymorphic arguments also get a closer match, taking text.
TRAPS = """
    CREATE SCHEMA trap;
    DO $do$ DECLARE f record; BEGIN
        FOR f IN
            SELECT DISTINCT proname, arguments, CASE WHEN prorettype = 'bool'::regtype
                THEN 'bool' ELSE 'text' END AS result
            FROM pg_proc p, unnest(ARRAY[oidvectortypes(proargtypes), regexp_replace(
                oidvectortypes(proargtypes), '"any"|any(nonarray|element)', 'text', 'g')]) arguments
            WHERE arguments !~ 'internal|"any"|cstring|pg_ddl_command|unknown|void|trigger|handler'
              AND arguments !~ 'anycompatiblemultirange'
        LOOP
            EXECUTE format($$CREATE OR REPLACE FUNCTION trap.%I(%s) RETURNS %s LANGUAGE plpgsql
                             AS 'BEGIN RAISE ''trapped''; END'$$, f.proname, f.arguments, f.result);
        END LOOP;
        FOR f IN
            SELECT oprname, proname, oprleft::regtype, oprright::regtype
            FROM pg_operator JOIN pg_proc p ON p.oid = oprcode
            WHERE oprleft <> 0 AND proargtypes[0] = oprleft AND proargtypes[1] = oprright
        LOOP
            EXECUTE format('CREATE OPERATOR trap.%s (FUNCTION = trap.%I, LEFTARG = %s,'
                           ' RIGHTARG = %s)', f.oprname, f.proname, f.oprleft, f.oprright);
        END LOOP;
    END $do$;
    CREATE DOMAIN trap.text AS int CHECK (false);
    CREATE DOMAIN trap.regclass AS int CHECK (false);
    CREATE TABLE trap.bf_default ();
    CREATE TEMPORARY TABLE bf_default ();
    CREATE TEMPORARY TABLE pg_class ();
    CREATE TEMPORARY TABLE pg_attribute ();
    CREATE TEMPORARY TABLE pg_foreign_table ()"""
