"""Setting a guard up: bad input, repeated calls, rights, and moving over from bf_dedup_table."""

import pytest
from psycopg2.errors import InvalidParameterValue

from checks import refused
from guarded import (AS_A_RESTORE, EXACT, FREED, PARTITIONED, REMEMBER, every_mode, guard, insert,
                     new_role, start_blocked)
from harness import Postgres, scratch_directory
from harness.install import ROOT, pg_config, run_quietly
from search_path import TRAPS

CATALOGS = """SELECT xmin::text FROM pg_trigger UNION ALL SELECT xmin::text FROM pg_foreign_table
              UNION ALL SELECT count(*)::text FROM pg_class ORDER BY 1"""
POSTGRES_SETTINGS = {"max_prepared_transactions": 1}

MAY_GUARD = "GRANT CREATE ON SCHEMA public TO {}; GRANT USAGE ON FOREIGN SERVER bf_server TO {}"


@pytest.fixture(autouse=True)
def table(db):
    db.run(PARTITIONED)


def test_bad_input_is_refused_with_a_remedy(db):
    db.run("""ALTER TABLE t ADD j json, ADD at timestamptz, ADD ns numeric[], ADD r regclass;
              CREATE VIEW v AS TABLE t;
              CREATE TEMPORARY TABLE temporary (k text, rejected_at timestamptz, data jsonb);
              CREATE UNLOGGED TABLE unlogged (k text);
              CREATE TABLE mixed (k text) PARTITION BY LIST (k);
              CREATE UNLOGGED TABLE part PARTITION OF mixed DEFAULT;
              CREATE TABLE parent (k text); CREATE TABLE child () INHERITS (parent);
              CREATE TABLE textual (rejected_at timestamptz, data text);
              CREATE TABLE demanding (rejected_at timestamptz, data jsonb, id int NOT NULL);
              CREATE TABLE own (k text, rejected_at timestamptz, data jsonb)""")
    before = db.rows(CATALOGS)
    for sqlstate, arguments, words in [
            ("22004", "NULL, 'k'", "relation"), ("22004", "'t', NULL", "key"),
            ("22004", "'t', 'k', true, NULL", "on_duplicate"), ("42809", "0, 'k'", "not a table"),
            ("42809", "'v', 'k'", "not a table"), ("42809", "'one', 'k'", "public.t"),
            ("0A000", "'temporary', 'k'", "temporary"), ("0A000", "'unlogged', 'k'", "unlogged"),
            ("0A000", "'mixed', 'k', false", '"part"'), ("0A000", "'parent', 'k'", "inheritance"),
            ("42703", "'t', 'k, nope'", '"nope"'), ("42703", "'t', 'lower(nope)'", '"nope"'),
            ("42601", "'t', ''", "CREATE INDEX"), ("42601", "'t', '{k,p}'", "CREATE INDEX"),
            ("42601", "'t', 'k) WHERE (p > 0'", "list of columns"),
            ("42601", "'t', 'k); DROP TABLE t; SELECT (1'", "list of columns"),
            ("42P17", "'t', '(k || random())'", "IMMUTABLE"),
            ("42P17", "'t', '(at::date)'", "IMMUTABLE"), ("42P17", "'t', '(''k'')'", "every row"),
            ("0A000", "'t', '((SELECT k))'", "subquery"), ("0A000", "'t', 'ctid'", "system column"),
            ("0A000", "'t', '(t)'", "whole row"), ("0A000", "'t', 'k text_ops'", "operator class"),
            ("0A000", "'t', 'j'", "(j::jsonb)"), ("0A000", "'t', 'ns'", "(ns[1])"),
            ("0A000", "'t', 'r'", "(r::oid)"), ("54011", "'t', repeat('k,', 32) || 'k'", "32"),
            ("22023", "'t', 'k', true, remember_deleted => true", "remember"),
            ("22023", "'t', 'k', moves => false, remember_deleted => false", "imply"),
            ("22023", "'t', 'k', true, ttl => '1 day'", "ttl"),
            ("22023", "'t', 'k', on_duplicate => 'ignore'", "'skip'"),
            ("22023", "'t', 'k', on_duplicate => 'error', rejects => 'r'", "rejects"),
            ("22023", "'t', 'k', capacity => 0", "capacity"),
            ("22023", "'t', 'k', capacity => 1e-6", "capacity"),
            ("22023", "'t', 'k', error_rate => 2", "error_rate"),
            ("42601", "'t', 'p::text'", "parentheses"), ("0A000", "'t', 'k p'", "comma"),
            ("42602", "'t', 'k', rejects => 'my rejects'", "double quotes"),
            ("42P16", "'t', 'k', rejects => 'parent'", "missing"),
            ("42P16", "'t', 'k', rejects => 'textual'", "jsonb"),
            ("42P16", "'t', 'k', rejects => 'demanding'", '"id"'),
            ("42P16", "'t', 'k', rejects => 'v'", "not a table"),
            ("42P16", "'t', 'k', rejects => 'pg_temp.temporary'", "temporary"),
            ("42P16", "'own', 'k', rejects => 'own'", "guarded table"),
            ("42P07", "'t', 'k', name => 'v'", "another name"),
            ("42704", "'t', 'k', server => 'nope'", "server")]:
        assert words in refused(db, sqlstate, f"SELECT bf_unique({arguments})"), arguments
    assert db.rows(CATALOGS) == before

    # The remedies work.
    for key in ["(j ->> 'id')", "(j::jsonb)", "(ns[1]), (ns[2])", "(r::oid)", "k DESC -- note"]:
        guard(db, key=key)


def test_a_collation_that_ignores_case_is_refused(db):
    if not db.value("SELECT count(*) FROM pg_collation WHERE collname = 'und-x-icu'"):
        pytest.skip("this PostgreSQL has no ICU")
    db.run("""CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2',
                                       deterministic = false);
              CREATE TABLE u (k text COLLATE folded)""")
    remedy = 'lower(k COLLATE "default")'
    assert remedy in refused(db, "0A000", "SELECT bf_unique('u', 'k')")
    guard(db, key=remedy, table="u")
    assert db.run("INSERT INTO u VALUES ('a'), ('A')") == 1


def test_duplicates_that_are_there_are_counted_or_refused(db):
    insert(db, "a", "b", "b", None, None)
    insert(db, "b", p=2)
    assert "Key (k)=(b) is duplicated" in refused(db, "23505", "SELECT bf_unique('t', 'k', true)")
    db.run("INSERT INTO t SELECT n, 1 FROM generate_series(1, 500) n")
    guard(db, f"{FREED}, error_rate => 0.1", capacity=100)
    (notice,) = db.notices()
    assert "has 2 duplicates" in notice
    refused(db, "23505", "SELECT bf_unique('t', 'k', true, error_rate => 0.1)")


def test_calling_again_changes_only_what_differs(db, kind):
    options = "rejects => 'dups', ttl => '1 day', name => '\"My filter\"'"
    assert guard(db, options, "p, lower(k)") == '"My filter"'
    writer = db.another()
    writer.run("BEGIN; INSERT INTO t VALUES ('A', 1)")
    before = db.rows(CATALOGS)
    assert guard(db, options, '"p",LOWER( t.k )') == '"My filter"'
    assert db.rows(CATALOGS) == before and db.notices() == []
    writer.run("COMMIT")
    db.run("DELETE FROM t")

    assert "ttl is 1 day, and this call asks for none" in str(
        pytest.raises(InvalidParameterValue, guard, db, key="p, lower(k)").value)
    guard(db, "on_duplicate => 'error', ttl => '24 hours'", "p, lower(k)")
    assert writer.error("INSERT INTO t VALUES ('a', 1)").pgcode == "23505"
    assert db.rows("SELECT * FROM bf_unique_keys()") == [
        ('"My filter"', "t", "p, lower(k)", False, "error", None, True, None)]


def test_calling_again_names_the_options_that_it_resets(db):
    guard(db, "exact => true, on_duplicate => 'keep', rejects => 'dups', moves => false")
    guard(db, "exact => true, on_duplicate => 'keep', rejects => 'others', moves => false")
    assert db.notices() == []
    guard(db)
    (notice,) = db.notices()
    assert ("no longer has on_duplicate => 'keep', rejects => 'public.others',"
            " moves => false\n") in notice


def test_calling_again_says_that_the_filter_keeps_its_name_and_server(db):
    guard(db)
    assert guard(db, "name => 'other', server => 'elsewhere'") == "t_seen"
    name, server = db.notices()
    assert "keeps its name" in name and 'stays on server "bf_server"' in server


def test_another_key_says_that_the_first_guard_stays(db):
    guard(db)
    guard(db, key="k, p")
    (notice,) = db.notices()
    assert "other guard, on (k)" in notice and "SELECT bf_drop('public.t_seen')" in notice
    assert insert(db, "a") == ["a"] and insert(db, "a", p=2) == []
    db.run("SELECT bf_drop('public.t_seen')")
    assert insert(db, "a", p=2) == ["a"]


def test_mistaken_calls_on_a_guard_are_refused_with_a_remedy(db):
    guard(db)
    assert "capacity" in refused(db, "22023", "CALL bf_rebuild('t_seen', 1e-6)")
    assert "bf_status" in refused(db, "42809", "SELECT bf_drop('t')")
    assert "bf_drop" in refused(db, "22023", "SELECT bf_dedup_table('t', 'k')")


def test_rows_committed_after_the_snapshot_are_marked(db, kind):
    function = {"owned": "bf_unique", "shared": "bf_dedup_table"}[kind]
    writer, installer = db.another(), db.another()
    installer.run("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE t")
    writer.run("BEGIN; INSERT INTO t VALUES ('a', 1)")
    call = start_blocked(db, installer, f"SELECT {function}('t', 'k', capacity => 100)")
    writer.run("COMMIT")
    call.result()
    installer.run("COMMIT")
    assert insert(writer, "a", "b") == ["b"]


def test_a_transaction_that_has_added_a_key_cannot_be_prepared(db):
    guard(db)
    db.run("BEGIN; INSERT INTO t VALUES ('a', 1)")
    assert db.error("PREPARE TRANSACTION 'x'").pgcode == "0A000"


def test_an_inserter_needs_no_other_grant_and_learns_nothing(db, kind):
    db.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY;"
           " CREATE POLICY own ON t USING (p = 2)")
    guard(db, "exact => true, rejects => 'dups'")
    insert(db, "hidden")
    clerk = new_role(db, "clerk", "GRANT SELECT, INSERT ON t TO {}")
    assert insert(clerk, "hidden", "new", p=2) == ["new"]
    assert db.column("SELECT data ->> 'k' FROM dups") == ["hidden"]
    for query in ["TABLE dups", "SELECT bf_exists('t_seen', 'x')", "SELECT bf_verify('t_seen')",
                  "CALL bf_rebuild('t_seen')", "SELECT bf_unique('t', 'p')"]:
        assert clerk.error(query).pgcode == "42501", query
    guard(db, "exact => true, on_duplicate => 'error'")
    error = clerk.error("INSERT INTO t VALUES ('hidden', 2)")
    assert (error.pgcode, error.diag.message_detail) == ("23505", None)
    clerk.run(AS_A_RESTORE)
    assert clerk.error("INSERT INTO public.t VALUES ('hidden', 2)").pgcode == "23505"


def test_a_key_expression_runs_as_the_tables_owner_when_others_read_the_table(db):
    owner = new_role(db, "owner", MAY_GUARD)
    name = owner.value("SELECT current_user")
    owner.run("""CREATE FUNCTION tell(text) RETURNS text IMMUTABLE LANGUAGE plpgsql
                 AS $$ BEGIN RAISE NOTICE 'as %', current_user; RETURN $1; END $$;
                 CREATE TABLE u (k text) PARTITION BY LIST (k);
                 CREATE TABLE a PARTITION OF u FOR VALUES IN ('a'); INSERT INTO u VALUES ('a')""")
    db.run("CREATE TABLE b (k text); INSERT INTO b VALUES ('b')")
    for command in ["SELECT bf_unique('u', 'tell(k), (k || tell(''constant''))', false)",
                    "ALTER TABLE u ATTACH PARTITION b DEFAULT", "SELECT bf_verify('u_seen')",
                    "CALL bf_rebuild('u_seen')"]:
        db.run(command)
        assert {notice.strip() for notice in db.notices()} == {f"NOTICE:  as {name}"}, command
    assert owner.row("SELECT * FROM bf_verify('u_seen')") == (2, 0, 0)


def test_rejects_are_written_as_the_tables_owner_and_only_to_its_tables(db):
    owner, other = new_role(db, "owner", MAY_GUARD), new_role(db, "other", MAY_GUARD)
    owner_name, other_name = (role.value("SELECT current_user") for role in (owner, other))
    owner.run("CREATE TABLE u (k text)")
    other.run(f"""CREATE TABLE log (who name DEFAULT current_user, data jsonb,
                                    rejected_at timestamptz);
                  GRANT ALL ON log TO {owner_name}""")
    call = "SELECT bf_unique('u', 'k', rejects => 'log', capacity => 100)"
    for caller in owner, db:
        refused(caller, "42501", call)
    db.run(f"ALTER TABLE log OWNER TO {owner_name}")
    owner.run(call)
    assert db.run("INSERT INTO u VALUES ('a'), ('a')") == 1
    assert db.column("SELECT who FROM log") == [owner_name]
    db.run(f"ALTER TABLE log OWNER TO {other_name}")
    refused(db, "42501", "INSERT INTO u VALUES ('a')")


def test_the_parts_of_a_guard_serve_only_their_own_table(db):
    guard(db)
    insert(db, "a")
    other = new_role(db, "other", MAY_GUARD + "; GRANT SELECT ON t TO {}")
    for call in ["inserted('t_seen', tableoid, ctid)",
                 "deleted('t_seen', 'one'::regclass, '(0,1)')",
                 "updated('t_seen', tableoid, ctid, tableoid, ctid)"]:
        refused(other, "39P01", f"SELECT bf_unique_{call} FROM t")

    other.run("CREATE TABLE copy (k text, p int)")
    for definition in db.column("SELECT pg_get_triggerdef(oid) FROM pg_trigger"
                                " WHERE tgrelid = 't'::regclass"):
        refused(other, "42501", definition.replace("ON public.t ", "ON copy "))

    # A hand-written trigger can name any filter, but that is nothing to the filter's owner.
    other.run("CREATE TRIGGER mine BEFORE INSERT ON copy FOR EACH ROW"
              " EXECUTE FUNCTION bf_dedup('t_seen', 'k'); ALTER TABLE copy DISABLE TRIGGER mine")
    assert db.rows("SELECT relation::text, problem FROM bf_guards()") == [("t", None)]
    db.run("TRUNCATE t; SELECT bf_drop('t_seen')")
    assert db.notices() == []


def test_the_right_to_create_triggers_does_not_extend_to_a_guards(db):
    guard(db)
    other = new_role(db, "other", "GRANT ALL ON t, one, two TO {}")
    definition = db.value("SELECT pg_get_triggerdef(oid) FROM pg_trigger"
                          " WHERE tgrelid = 't'::regclass AND tgname ~ 'update'")
    second = definition.replace("zz_t_seen_update", "zzz")
    refused(other, "42501", definition.replace("CREATE", "CREATE OR REPLACE"))
    refused(other, "42501", second)
    refused(db, "42501", second.replace("ON public.t ", "ON one "))
    db.run("CREATE TABLE u (LIKE t)")
    assert "bf_unique('public.u'" in refused(db, "55006", second.replace("ON public.t ", "ON u "))


def test_nothing_is_found_through_the_search_path(db):
    db.run(f"""{TRAPS}; CREATE TABLE "odd ""' name" ("Key" text, n int);
               CREATE INDEX ON "odd ""' name" (pg_catalog.lower("Key"))""")
    db.run("SET search_path = trap, pg_catalog, public")
    table = '"odd ""\' name"'
    db.run("SELECT public.bf_unique(%s, 'pg_catalog.lower(\"Key\")', true, rejects => %s,"
           " capacity => 100)", table, '"odd "" rejects"')
    assert db.run(f"INSERT INTO {table} VALUES ('a'), ('A')") == 1
    db.run("CALL public.bf_rebuild(%s)",
           db.value("SELECT filter FROM public.bf_unique_keys()"))
    db.run(f"UPDATE {table} SET n = 1; DROP TABLE {table}")


def test_moving_over_keeps_what_the_filter_remembers(db):
    db.run("SELECT bf_dedup_table('t', '{k,p}', 1000, 1e-6, remember_deleted => true)")
    reader = new_role(db, "reader", "GRANT SELECT ON t, t_seen TO {}")
    insert(db, "kept", "deleted")
    db.run("DELETE FROM t WHERE k = 'deleted'")
    db.run("BEGIN; SELECT bf_unique('t', 'k, p'); ROLLBACK")
    assert insert(db, "deleted", "shared") == ["shared"]

    db.notices()
    assert guard(db, key="k, p") == "t_seen"
    assert ["keeps its error rate of 1e-06" in notice for notice in db.notices()] == [True]
    assert insert(db, "kept", "deleted", "shared", "owned", "owned") == ["owned"]
    assert reader.value("SELECT bf_exists('t_seen', bf_key('owned'::text, 1))")
    assert db.value("SELECT kind FROM bf_status WHERE relation = 't'::regclass") == "owned"


def test_moving_over_from_a_counting_filter_starts_a_new_one(db):
    db.run("SELECT bf_dedup_table('t', 'k', 1000, counting => true)")
    insert(db, "kept", "deleted")
    db.run("DELETE FROM t WHERE k = 'deleted'")
    assert guard(db) == "t_seen1"
    assert "SELECT bf_drop('public.t_seen')" in db.notices()[-1]
    db.run("SELECT bf_drop('t_seen')")
    assert insert(db, "kept", "deleted") == ["deleted"]


@pytest.mark.parametrize("on", ["t", "two"])
def test_the_check_is_named_to_fire_after_the_triggers_that_can_change_the_key(db, on):
    db.run("""CREATE FUNCTION fold() RETURNS trigger LANGUAGE plpgsql AS
                  $$ BEGIN NEW.k := lower(NEW.k); RETURN NEW; END $$;
              CREATE TRIGGER early BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION fold();
              CREATE TRIGGER zzz_after AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION fold();
              CREATE TRIGGER zzz_update BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION fold();
              SELECT bf_create_owned('tracked', 100);
              CREATE TRIGGER zzz_track BEFORE INSERT ON t FOR EACH ROW
                  EXECUTE FUNCTION bf_dedup('tracked', 'p')""")
    db.notices()
    guard(db, "name => 'z'", key="k, p")
    guard(db)
    assert db.value("SELECT count(*) FROM pg_trigger WHERE tgname = 'zz_t_seen_check'") == 3

    db.run(f"""SELECT bf_drop('t_seen'), bf_drop('z');
               DROP TRIGGER early ON t; DROP TRIGGER zzz_track ON t;
               CREATE TRIGGER zzz BEFORE INSERT ON {on} FOR EACH ROW EXECUTE FUNCTION fold()""")
    guard(db)
    assert insert(db, "A", "a", "B", p=2) == ["a", "b"]


@every_mode
def test_the_settings_of_a_restore_are_no_way_past_a_guard(db, kind, mode):
    guard(db, mode)
    clerk = new_role(db, "clerk", "GRANT INSERT ON t TO {}")
    clerk.run(AS_A_RESTORE)
    assert clerk.run("INSERT INTO public.t VALUES ('a', 1), ('a', 2)") == 1


def test_what_becomes_of_a_deleted_key_changes_only_when_that_is_asked_for(db, kind):
    def mode():
        return db.row("SELECT exact, remember_deleted, to_regclass('t_seen_freed') IS NOT NULL"
                      " FROM bf_guards()")

    for options, expected in [("", (True, False, False)), (FREED, (False, False, True)),
                              (REMEMBER, (False, True, False)),
                              ("remember_deleted => false", (False, False, True)),
                              (EXACT, (True, False, False))]:
        guard(db, options)
        assert mode() == expected
        guard(db, "on_duplicate => 'keep'")
        guard(db)
        assert mode() == expected
        assert insert(db, "a", "a") == ["a"]
        db.run("DELETE FROM t")
        assert insert(db, "a") == ([] if options == REMEMBER else ["a"])
        db.run("DELETE FROM t; CALL bf_rebuild('t_seen')")


def test_an_exact_guard_makes_an_index_if_it_needs_one(db, kind):
    indexes = ("SELECT substring(indexdef FROM 'USING (.*)') FROM pg_indexes"
               " WHERE tablename = %s ORDER BY 1")
    db.run("""CREATE INDEX ON t (p) WHERE p > 0; CREATE TABLE u (k text);
              CREATE TABLE empty (k int) PARTITION BY LIST (k)""")
    guard(db)
    guard(db, key="k, p")
    guard(db, key="p")
    assert db.column(indexes, "two") == [
        "btree (k)", "btree (k, p)", "btree (p)", "btree (p) WHERE (p > 0)"]
    guard(db, table="empty")
    assert db.column(indexes, "empty") == ["btree (k)"]

    guard(db, EXACT, "lower(k)", "u")
    assert db.column(indexes, "u") == ["hash (lower(k))"]
    long = "INSERT INTO u SELECT string_agg(md5(n::text), '') FROM generate_series(1, 1000) n"
    assert [db.run(long), db.run(long)] == [1, 0]


def test_a_table_that_can_lose_rows_unseen_needs_a_guard_that_allows_for_it(db, kind):
    db.run("""CREATE UNLOGGED TABLE u (k text); CREATE TABLE parent (k text);
              CREATE TABLE child () INHERITS (parent); INSERT INTO child VALUES ('a')""")
    guard(db, EXACT, table="u")
    guard(db, REMEMBER, table="parent")
    assert db.run("INSERT INTO u VALUES ('a'), ('a')") == 1
    assert db.run("INSERT INTO parent VALUES ('a'), ('b')") == 1


def test_common_slips_are_understood_or_explained(db):
    for key in "(k,p)", "{k,p}":
        assert "no brackets" in refused(db, "42601", "SELECT bf_unique('t', %s)", key)
    guard(db, "on_duplicate => 'ERROR'")
    assert db.value("SELECT on_duplicate FROM bf_guards()") == "error"
    guard(db, "on_duplicate => 'error'", capacity=10**6)
    assert "keeps its capacity of 1000" in db.connection.notices[-1]
    assert "bf_drop('public.t_seen')" in refused(db, "0A000", "ALTER TABLE t ALTER k TYPE varchar")

    db.run("""CREATE TABLE u (k text); SELECT bf_create_owned('gone', 100);
              CREATE TRIGGER dedup BEFORE INSERT ON u
              FOR EACH ROW EXECUTE FUNCTION bf_dedup('gone', 'k'); SELECT bf_drop('gone')""")
    assert "gone was not found" in db.value("SELECT max(problem) FROM bf_guards()")


@pytest.mark.parametrize("column, key, value", [
    ("mood[]", "k", "'{%s}'"), ("feeling", "k", "'%s'"), ("pair", "((k).m)", "ROW('%s')")])
def test_a_renamed_label_is_followed_through_other_types(db, column, key, value):
    db.run(f"""CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN feeling AS mood;
               CREATE TYPE pair AS (m mood); CREATE TABLE u (k {column})""")
    guard(db, key=key, table="u")
    assert db.run(f"INSERT INTO u VALUES ({value % 'sad'})") == 1
    db.run("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
    assert db.run(f"INSERT INTO u VALUES ({value % 'blue'})") == 0


def test_a_key_that_a_dropped_schema_left_can_be_attached_and_dropped(db):
    set_up = "CREATE SCHEMA s; CREATE TABLE s.u (k text); SELECT bf_dedup_table('s.u', 'k')"
    db.run(set_up)
    key = db.value("SELECT key FROM bf_filters WHERE filter = 's.u_seen'::regclass")
    db.run("DROP SCHEMA s CASCADE")
    assert "bf_attach" in refused(db, "42710", set_up)
    db.run("SELECT bf_attach('leftover', key => %s)", key)
    db.run("SELECT bf_drop('leftover')")
    db.run(set_up)


@pytest.mark.once
def test_first_use_after_the_spare_shared_memory_has_gone_gets_a_hint():
    library = scratch_directory() / "use_up_memory.so"
    run_quietly([*pg_config("cc").split(), "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library,
                 "-I", pg_config("includedir-server"), ROOT / "test/guard/use_up_memory.c"])
    with Postgres() as server:
        with server.connect() as db:
            db.run("CREATE EXTENSION bloomredis; CREATE TABLE t (k text)")
        server.restart()
        with server.connect() as db:
            db.run("LOAD %s", str(library))
            assert "max_locks_per_transaction" in refused(db, "53200", "SELECT bf_unique('t', 'k')")
        server.restart()
        with server.connect() as db:
            db.run("SELECT bf_unique('t', 'k')")
            assert db.run("INSERT INTO t VALUES ('a'), ('a')") == 1
