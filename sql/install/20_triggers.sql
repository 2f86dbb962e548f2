-- Triggers that keep a filter in step with a table.

CREATE FUNCTION bf_key(VARIADIC parts "any") RETURNS text
AS 'MODULE_PATHNAME' LANGUAGE c STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bf_key IS 'the text that the triggers hash for these values';

CREATE FUNCTION bf_dedup() RETURNS trigger
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_dedup IS 'trigger (filter, column...): skip rows already seen';

CREATE FUNCTION bf_dedup_verified() RETURNS trigger
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_dedup_verified IS
'trigger (filter, column...): skip rows that both the filter and the table have';

CREATE FUNCTION bf_track() RETURNS trigger
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION bf_track IS 'trigger (filter, column...): record rows as they come';

-- As anycompatible, "columns" takes an array, or a literal that holds an array or one name.
CREATE FUNCTION bf_dedup_table(
    relation regclass,
    columns anycompatible,
    capacity double precision DEFAULT NULL,
    error_rate double precision DEFAULT 0.001,
    verify boolean DEFAULT FALSE,
    name text DEFAULT NULL,
    growth boolean DEFAULT NULL,
    counting boolean DEFAULT FALSE,
    ttl interval DEFAULT NULL,
    key text DEFAULT NULL,
    server text DEFAULT 'bf_server',
    on_error text DEFAULT 'raise'
) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    least_capacity CONSTANT bigint := 1000000;
    column_names CONSTANT text[] :=
        CASE WHEN columns::text ~ '^ *[{[]' OR columns IS NULL THEN columns::text::text[]
        ELSE ARRAY[columns::text] END;
    target pg_class;
    column_name text;
    generated boolean;
    identifiers text;
    literals text;
    name_parts text[];
    filter regclass;
    served regclass;
BEGIN
    SELECT * INTO target FROM pg_class c WHERE c.oid = relation;
    IF NOT FOUND OR target.relkind NOT IN ('r', 'p') THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', relation),
            HINT = 'The first argument is the table whose rows are to be deduplicated.';
    ELSIF NOT pg_has_role(target.relowner, 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', relation),
            HINT = format('It belongs to %s.', target.relowner::regrole);
    ELSIF target.relispartition THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is a partition', relation),
            HINT = format('Name the whole table, %s.', pg_partition_root(relation));
    ELSIF coalesce(cardinality(column_names), 0) = 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'no columns given',
            HINT = 'Name those that make a row a duplicate, as in ''url'' or ''{site,path}''.';
    END IF;

    -- No row may slip in between the load and the trigger.
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', relation);

    FOREACH column_name IN ARRAY column_names LOOP
        SELECT a.attgenerated <> '' INTO generated FROM pg_attribute a
        WHERE a.attrelid = relation AND a.attname = column_name AND a.attnum > 0;
        IF NOT FOUND THEN
            RAISE undefined_column USING
                MESSAGE = format('column "%s" of %s does not exist', column_name, relation),
                HINT = 'Spell each name as the table does, and list several as ''{site,path}''.';
        ELSIF generated THEN
            RAISE feature_not_supported USING
                MESSAGE = format('column "%s" is generated after triggers fire', column_name),
                HINT = 'Name the columns that it is made from.';
        END IF;
        identifiers := concat_ws(', ', identifiers, quote_ident(column_name));
        literals := concat_ws(', ', literals, quote_literal(column_name));
    END LOOP;

    IF verify THEN
        -- Planning this fails now, and not at the first hit, if a type has no equality.
        EXECUTE format('SELECT DISTINCT %s FROM %s LIMIT 0', identifiers, relation);
        IF NOT EXISTS (
            SELECT FROM pg_index i
            JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
            WHERE i.indrelid = relation AND a.attname = ANY (column_names)
        ) THEN
            RAISE NOTICE 'without an index, verifying each repeated row scans %', relation
                USING HINT = format('CREATE INDEX ON %s (%s);', relation, identifiers);
        END IF;
    END IF;

    IF capacity IS NULL THEN
        EXECUTE format('SELECT greatest(2 * count(*), $1) FROM %s', relation)
        INTO capacity USING least_capacity;
    END IF;

    -- Unless its name says otherwise, the filter goes beside the table.
    name_parts := coalesce(parse_ident(name), ARRAY[target.relname || '_seen']);
    IF cardinality(name_parts) = 1 THEN
        name := format('%s.%I', target.relnamespace::regnamespace, name_parts[1]);
    END IF;
    BEGIN
        filter := @extschema@.bf_create(
            name, capacity, error_rate => error_rate, growth => growth, counting => counting,
            ttl => ttl, key => key, server => server, on_error => on_error);
    EXCEPTION WHEN duplicate_table OR duplicate_object THEN
        -- Dropping a table leaves its filter, and dropping a schema or database leaves the keys.
        key := substring(SQLERRM FROM '^Redis key "(.*)"');
        SELECT f.filter INTO filter FROM @extschema@.bf_filters f
        WHERE f.filter = to_regclass(name)
            OR (f.key, f.server) = (bf_dedup_table.key, bf_dedup_table.server);
        SELECT t.tgrelid INTO served FROM pg_trigger t WHERE t.tgparentid = 0
        AND position(convert_to(filter::text, getdatabaseencoding()) || decode('00', 'hex')
            IN t.tgargs) = 1;
        RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM,
            HINT = format('Pass another %s.', CASE WHEN key IS NULL THEN 'name' ELSE 'key' END)
            || CASE WHEN served IS NOT NULL THEN
                format('  Filter %s serves a trigger on %s.', filter, served)
            WHEN filter IS NOT NULL THEN
                format('  Or, if it is left from a dropped table: SELECT bf_drop(%L);', filter)
            WHEN key IS NOT NULL THEN
                format('  Or, if no other database uses it: SELECT bf_drop(bf_attach(%L, %L, %L));',
                    name, key, server)
            ELSE '' END;
    END;
    EXECUTE format('INSERT INTO %s SELECT %s(%s) FROM %s',
        filter, '@extschema@.bf_key', identifiers, relation);

    -- Triggers fire in the order of their names, and this one should see the row as it is stored.
    EXECUTE format(
        'CREATE TRIGGER %I BEFORE INSERT OR UPDATE %s ON %s FOR EACH ROW'
        ' EXECUTE FUNCTION %s(%L, %s)',
        'zz_' || name_parts[cardinality(name_parts)], CASE WHEN counting THEN 'OR DELETE' END,
        relation,
        CASE WHEN verify THEN '@extschema@.bf_dedup_verified' ELSE '@extschema@.bf_dedup' END,
        filter, literals);
    RETURN filter;
END
$$;
COMMENT ON FUNCTION bf_dedup_table IS
'create a filter, load a table into it and install a trigger that skips repeated rows';
