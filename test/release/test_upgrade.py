"""From each earlier release to this one: the update scripts, pg_upgrade, and old dumps.

Each release made its dump in test/released, and the file beside it is what its Redis then held.
"""

import json
import re

import pytest

from bloom_module import module_options
from checks import refused
from harness import ROOT, Redis, wait_until
from registers import staged_lines
from releases import CURRENT, RELEASES, install_current, server_of
from search_path import TRAPS

RELEASED = ROOT / "test" / "released"
UPDATE = "ALTER EXTENSION bloomredis UPDATE"
VERSION = "SELECT extversion FROM pg_extension WHERE extname = 'bloomredis'"

ODD_SCHEMA = '"Odd name.%s;"'

each_release = pytest.mark.parametrize("release", RELEASES)

# In the dump of 1.0, each of these has the values of crawl.urls up to n = 20.
FILTERS = ["sized", "grown", "counts", "recent", "classic", "keyed"]
GUARDED = ["pages", "verified", "counted", "parted", "manual"]

MEMBERS = """SELECT objid FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
             WHERE deptype = 'e' AND extname = 'bloomredis'"""

# For each function that a view would call: a call with every argument, and one with the fewest.
CALLS = f"""
    SELECT DISTINCT format('%s(%s)', proname, (
        SELECT string_agg('NULL::' || regexp_replace(
            type::regtype::text, '"any"|anycompatible(array)?', 'text[]'), ', ' ORDER BY place)
        FROM unnest(proargtypes) WITH ORDINALITY AS argument (type, place) WHERE place <= given))
    FROM pg_proc, unnest(ARRAY[pronargs, pronargs - pronargdefaults]) given
    WHERE oid IN ({MEMBERS}) AND 'internal'::regtype <> ALL (proargtypes) AND prokind <> 'p'
      AND proname !~ '^bf_(create|attach|dedup|unique|verify|storage|row_stored|stats)'
      AND proname <> 'bf_filter_status'
      AND prorettype <> ALL ('{{trigger,event_trigger,fdw_handler}}'::regtype[])"""

# Each view of schema `uses` with its definition and the objects that it is bound to.
VIEWS = """
    SELECT relname, pg_get_viewdef(c.oid), array_agg(DISTINCT refobjid)
    FROM pg_class c JOIN pg_rewrite r ON ev_class = c.oid JOIN pg_depend ON objid = r.oid
    WHERE relnamespace = 'uses'::regnamespace GROUP BY c.oid ORDER BY 1"""

PRIVILEGES = f"""
    SELECT name, ARRAY(SELECT unnest(acl)::text ORDER BY 1)::text FROM (
        SELECT oid, proname, proacl FROM pg_proc UNION ALL SELECT oid, relname, relacl FROM pg_class
        UNION ALL SELECT oid, typname, typacl FROM pg_type
        UNION ALL SELECT oid, srvname, srvacl FROM pg_foreign_server
        UNION ALL SELECT oid, fdwname, fdwacl FROM pg_foreign_data_wrapper) objects (oid, name, acl)
    WHERE oid IN ({MEMBERS})"""


@pytest.fixture
def redis():
    with Redis(*module_options()) as server:
        yield server


def install(db, schema="public"):
    db.run(f"DROP EXTENSION IF EXISTS bloomredis; CREATE SCHEMA IF NOT EXISTS {schema};"
           f" CREATE EXTENSION bloomredis SCHEMA {schema}")


def restore(release, postgres, db, redis, schema="public"):
    """The dump creates the extension only if it is not there."""
    keys = json.loads((RELEASED / f"dump-{release}-redis.json").read_text())
    redis.client.mset({key: bytes.fromhex(value) for key, value in keys.items()})
    if not db.value("SELECT to_regrole('loader')"):
        db.run("CREATE ROLE loader LOGIN")
    dump = (RELEASED / f"dump-{release}.sql").read_text().replace("public.", f"{schema}.")
    postgres.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", stdin=dump, database=db.database)
    db.run(f"GRANT USAGE ON SCHEMA {schema} TO loader;"
           f" ALTER DATABASE {db.database} SET search_path = crawl, {schema};"
           f" SET search_path = crawl, {schema}")


def insert(db, table, last):
    return db.run(f"INSERT INTO {table} SELECT url, 'x' FROM urls WHERE n <= {last}")


def unseen(db, name):
    return db.column(f"SELECT n FROM urls WHERE NOT bf_exists('{name}', url)")


def check_database_of_1_0(db):
    loader = db.another(user="loader")
    assert loader.column("TABLE unseen") == list(range(21, 41))
    assert loader.column("TABLE sizes") == [50]
    assert set(loader.column("SELECT layout FROM layouts")) == {"sized", "classic", "keyed"}
    assert loader.column("SELECT n FROM urls, sketch WHERE bf_contains(filter, url)") == list(
        range(1, 21))
    assert loader.error("TRUNCATE sized").pgcode == "42501"

    for name in FILTERS:
        assert unseen(loader, name) == list(range(21, 41)), name
        assert loader.column(f"SELECT n FROM urls WHERE n <= 22 AND bf_insert('{name}', url)") == [
            21, 22]
        assert unseen(db, name) == list(range(23, 41))
        db.run(f"BEGIN; TRUNCATE {name}; ROLLBACK")
        assert len(unseen(loader, name)) == 18
        db.run(f"TRUNCATE {name}; INSERT INTO {name} SELECT url FROM urls WHERE n > 1")
        assert unseen(loader, name) == [1]

    for table in GUARDED:
        assert loader.value(f"SELECT count(*) FROM {table}") == 20
        assert [insert(loader, table, 25), insert(db, table, 25)] == [5, 0], table
    assert db.run("DELETE FROM counted WHERE url = 'é/1'") == insert(loader, "counted", 25) == 1
    db.run("TRUNCATE pages, pages_seen")
    assert insert(loader, "pages", 25) == 25

    db.run("CREATE TABLE fresh (LIKE pages)")
    insert(db, "fresh", 10)
    db.run("SELECT bf_dedup_table('fresh', 'url', 100, 1e-9)")
    assert insert(db, "fresh", 15) == 5
    db.run("ALTER TABLE fresh RENAME TO old; DROP TABLE old; SELECT bf_drop('fresh_seen')")


def check_database_of_1_1(db):
    """Each filter and table has the first half of the values, and is then offered them all."""
    values = [f"https://example.org/é/{n}" for n in range(80)]
    assert db.error("SELECT bf_exists('shared_seen', 'a')").pgcode == "55000"
    db.run("SELECT bf_accept('shared_seen')")
    for name in ("grown", "recent"):
        assert db.value("SELECT bf_exists_many(%s::regclass, %s::text[])", name, values) == (
            [True] * 40 + [False] * 40)
    for table in ("guarded", "typed", "exact", "shared"):
        assert db.value(f"SELECT count(*) FROM {table}") == 40
        assert db.run(f"INSERT INTO {table} SELECT url, n FROM unnest(%s::text[])"
                      " WITH ORDINALITY AS offered (url, n)", values) == 40, table
    assert db.value("SELECT count(*) FROM guarded_rejects") == 40
    assert db.rows("SELECT (bf_verify(filter)).*, problem FROM bf_unique_keys()"
                   " WHERE relation <> 'shared'::regclass") == [(80, 0, 0, None)] * 3


CHECK_DATABASE = {"1.0": check_database_of_1_0, "1.1": check_database_of_1_1}


def definitions(postgres, db):
    """Only for pg_upgrade does pg_dump spell out an extension's objects, comments and grants."""
    dump = postgres.run("pg_dump", "--binary-upgrade", "--schema-only", database=db.database)
    return re.sub(r"^(--|\\).*\n|^SELECT pg_catalog.binary_upgrade_set_next.*\n|frozenxid = '\d+'"
                  r"|START WITH \d+|bf_history', \d+", "", dump, flags=re.MULTILINE).splitlines()


@each_release
@pytest.mark.parametrize("schema", ["public", ODD_SCHEMA])
def test_fresh_and_updated_are_identical(redis, release, schema):
    with server_of(release, redis) as server:
        install(server.connect(), schema)
        updated = install_current(server)
        before = definitions(server, updated)
        updated.run(f"BEGIN; {UPDATE}; ROLLBACK")
        assert definitions(server, updated) == before
        updated.run(f"SET search_path = ''; {UPDATE}")
        assert [updated.value(VERSION), updated.value("SHOW search_path")] == [CURRENT, '""']

        updated.run("CREATE DATABASE fresh")
        fresh = server.connect("fresh")
        install(fresh, schema)
        expected = definitions(server, fresh)
        assert definitions(server, updated) == expected
    for part in ("CREATE FUNCTION", "COMMENT ON FUNCTION", "GRANT SELECT", "CREATE VIEW",
                 "CREATE EVENT TRIGGER"):
        assert any(line.startswith(part) for line in expected)


@each_release
def test_a_dump_restores(postgres, db, redis, release):
    db.run("DROP EXTENSION bloomredis")
    restore(release, postgres, db, redis)
    assert db.value(VERSION) == CURRENT
    CHECK_DATABASE[release](db)


@pytest.mark.parametrize("release, schema", [
    ("1.0", "public"), ("1.0", ODD_SCHEMA), ("1.1", "public")])
def test_a_database_in_use_is_updated(redis, release, schema):
    with server_of(release, redis) as server:
        install(server.connect(), schema)
        restore(release, server, server.connect(), redis, schema)
        db = install_current(server)
        db.run(UPDATE)
        CHECK_DATABASE[release](db)


@pytest.mark.once
@each_release
def test_pg_upgrade_before_the_update(redis, release):
    with server_of(release, redis) as old:
        restore(release, old, old.connect(), redis)
        with old.upgraded() as new:
            db = new.connect()
            assert db.value(VERSION) == release
            db.run(UPDATE)
            CHECK_DATABASE[release](db)


@each_release
def test_views_and_grants_survive(redis, release):
    """They also survive a dump afterwards, which leaves out what the extension itself granted."""
    def create_views(db):
        for number, query in enumerate(queries):
            db.run(f"CREATE OR REPLACE VIEW uses.v{number} AS {query}")

    with server_of(release, redis) as server:
        db = server.connect()
        install(db)
        db.run("""CREATE ROLE chosen; CREATE SCHEMA uses;
                  REVOKE ALL ON ALL ROUTINES IN SCHEMA public FROM PUBLIC;
                  REVOKE ALL ON bf_filters FROM PUBLIC;
                  GRANT ALL ON ALL ROUTINES IN SCHEMA public TO chosen WITH GRANT OPTION;
                  GRANT SELECT ON bf_default, bf_filters TO chosen;
                  GRANT USAGE ON TYPE bloomfilter TO chosen;
                  GRANT USAGE ON FOREIGN SERVER bf_server TO chosen;
                  GRANT USAGE ON FOREIGN DATA WRAPPER bloomredis TO chosen""")
        queries = [f"SELECT {call}::text AS result" for call in db.column(CALLS)]
        assert len(queries) > 40
        queries += ["SELECT * FROM bf_info()", "SELECT * FROM bf_check()",
                    "SELECT NULL::bloomfilter || NULL::bloomfilter AS f"]
        create_views(db)
        views, privileges = db.rows(VIEWS), set(db.rows(PRIVILEGES))
        db.run("CREATE VIEW filters AS TABLE bf_filters")
        if release != "1.0":
            db.run("CREATE VIEW status AS TABLE bf_status")

        db = install_current(server)
        db.run(UPDATE)
        updated = set(db.rows(PRIVILEGES))
        assert {row for row in privileges - updated if row[0] in dict(updated)} == set()
        assert db.value("SELECT count(*) FROM filters") == 1

        # No new overload has made a call ambiguous, or taken it over.
        create_views(db)
        assert db.rows(VIEWS) == views

        db.run("CREATE DATABASE restored")
        server.run("psql", "-X", "--set=ON_ERROR_STOP=1", stdin=server.run("pg_dump"),
                   database="restored")
        assert {row for row in updated if "chosen" in row[1]} <= set(
            server.connect("restored").rows(PRIVILEGES))


@each_release
def test_default_privileges_do_not_reach_the_functions_that_are_replaced(redis, release):
    callable_by = f"""SELECT proname FROM pg_proc WHERE oid IN ({MEMBERS})
                      AND has_function_privilege(%s, oid, 'EXECUTE')"""
    with server_of(release, redis) as server:
        db = server.connect()
        install(db)
        db.run("CREATE ROLE app; ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON ROUTINES FROM PUBLIC")
        before = set(db.column(callable_by, "app"))
        db = install_current(server)
        db.run(UPDATE)
        kept = before & set(db.column(callable_by, "postgres"))
        assert "bf_create" in kept and kept <= set(db.column(callable_by, "app"))


@each_release
def test_the_update_uses_nothing_that_others_have_planted(redis, release):
    """A script's search path is the extension's schema, so that is where the traps lie."""
    with server_of(release, redis) as server:
        db = server.connect()
        db.run(TRAPS + "; DROP TABLE trap.bf_default")
        last_trap = db.value("SELECT 'pg_temp.pg_foreign_table'::regclass::oid")
        db = server.connect()
        install(db, "trap")
        db.run("CREATE TABLE pages (url text); SELECT trap.bf_dedup_table('pages', 'url', 100);"
               " CREATE FUNCTION trap.bf_create(int) RETURNS int RETURN 1")

        updater = install_current(server)
        updater.run("CREATE TEMPORARY TABLE pg_proc (); CREATE TEMPORARY TABLE pg_depend ()")
        updater.run("SET search_path = pg_temp, trap, pg_catalog")
        assert "trapped" in updater.error("SELECT 1 = 1").pgerror
        updater.run(UPDATE)

        db = server.connect()
        assert db.value(VERSION) == CURRENT
        assert db.column("""
            SELECT pg_describe_object(classid, objid, 0) || ' uses '
                   || pg_describe_object(refclassid, refobjid, 0)
            FROM pg_depend WHERE objid > %s AND refobjid BETWEEN 16384 AND %s AND deptype = 'n'
            AND refclassid <> 'pg_namespace'::regclass""", last_trap, last_trap) == []
        assert db.run("INSERT INTO pages VALUES ('new'), ('new')") == 1


@each_release
def test_the_update_makes_guards_of_the_triggers_of_bf_dedup_table(redis, release):
    with server_of(release, redis) as server:
        db = server.connect()
        install(db)
        db.run("""CREATE TABLE t (k text) PARTITION BY LIST (k);
                  CREATE TABLE rest PARTITION OF t DEFAULT; CREATE TABLE spans (k interval);
                  CREATE TABLE verified (k text); CREATE TABLE counted (k text);
                  CREATE TABLE off (k text); CREATE TABLE mine (k text);
                  SELECT bf_dedup_table('t', 'k', 100), bf_dedup_table('spans', 'k', 100),
                         bf_dedup_table('verified', 'k', 100, verify => true),
                         bf_dedup_table('counted', 'k', 100, counting => true),
                         bf_dedup_table('off', 'k', 100), bf_create('own', 100);
                  CREATE TRIGGER dedup BEFORE INSERT OR UPDATE ON mine
                  FOR EACH ROW EXECUTE FUNCTION bf_dedup('own', 'k');
                  ALTER TABLE off DISABLE TRIGGER zz_off_seen""")
        tables = ["t", "spans", "verified", "counted"]
        for table in tables:
            db.run(f"INSERT INTO {table} VALUES ('25 hours'), ('26 hours')")
            db.run(f"DELETE FROM {table} WHERE k = '25 hours'")

        db = install_current(server)
        db.run(UPDATE)
        assert 'trigger "zz_off_seen" on public.off stays as it is' in "".join(db.notices())
        assert db.rows("SELECT relation::text, exact, remember_deleted, trigger_name"
                       " FROM bf_guards() ORDER BY 1") == [
            ("counted", False, False, None), ("mine", False, True, "dedup"),
            ("off", False, True, "zz_off_seen"), ("spans", False, True, None),
            ("t", False, True, None), ("verified", True, False, None)]
        db.run("ALTER TABLE t RENAME k TO key; ALTER FOREIGN TABLE t_seen RENAME TO seen")
        db.run("TRUNCATE t; SELECT bf_dedup_table('spans', 'k')")
        assert [db.run(f"INSERT INTO {table} VALUES ('25 hours'), ('26 hours'), ('1 day')")
                for table in tables] == [1, 1, 2, 2]


@pytest.mark.parametrize("set_up", ["bf_unique", "bf_dedup_table"])
def test_the_update_has_a_guard_check_after_the_other_triggers(redis, set_up):
    with server_of("1.1", redis) as server:
        db = server.connect()
        install(db)
        db.run(f"""CREATE TABLE t (k text); SELECT {set_up}('t', 'k', capacity => 100);
                   CREATE FUNCTION fold() RETURNS trigger LANGUAGE plpgsql
                   AS 'BEGIN NEW.k := lower(NEW.k); RETURN NEW; END';
                   CREATE TRIGGER zzz BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION fold()""")
        db = install_current(server)
        db.run(UPDATE)
        assert db.column("INSERT INTO t VALUES ('A'), ('a'), ('B') RETURNING k") == ["a", "b"]


@each_release
def test_a_sized_filter_that_names_no_error_rate_keeps_the_old_default(redis, release):
    with server_of(release, redis) as server:
        db = server.connect()
        install(db)
        db.run("""CREATE FOREIGN TABLE seen (value text) SERVER bf_server
                  OPTIONS (layout 'sized', key 'seen', capacity '1000'); TRUNCATE seen""")
        db = install_current(server)
        db.run(UPDATE)
        assert db.rows("SELECT filter FROM bf_status WHERE state <> 'ok'") == []
        db.run("TRUNCATE seen")
        assert db.value("SELECT error_rate FROM bf_info('seen')") == 0.001


@each_release
def test_the_update_does_without_bf_default(redis, release):
    with server_of(release, redis) as server:
        db = server.connect()
        install(db)
        db.run("ALTER FOREIGN TABLE bf_default OPTIONS (SET bits '20');"
               " ALTER FOREIGN TABLE bf_default RENAME TO seen")
        db.run("INSERT INTO seen VALUES ('a')")
        db = install_current(server)
        db.run(UPDATE)
        assert db.row("SELECT bf_insert('seen', 'a'), bf_insert('seen', 'b')") == (False, True)


@each_release
def test_the_update_passes_over_a_temporary_filter_that_a_crash_has_left(redis, release):
    with server_of(release, redis) as server:
        db = server.connect()
        install(db)
        db.run("""CREATE FOREIGN TABLE pg_temp.scratch (value text) SERVER bf_server
                  OPTIONS (key 'scratch', blocks '1', bits '30', hashes '6'); CHECKPOINT""")
        server.settings["autovacuum"] = "off"
        server.kill()
        db = install_current(server)
        assert db.value("SELECT count(*) FROM bf_filters WHERE key = 'scratch'") == 1
        db.run(UPDATE)
        assert db.value(VERSION) == CURRENT


@each_release
@pytest.mark.parametrize("change, forgets", [("remember_deleted => false", True),
                                             ("verify => true", False)])
def test_an_old_shared_filter_is_rebuilt_only_to_forget_deleted_rows(redis, release, change,
                                                                     forgets):
    def call(options):
        db.notices()
        db.run(f"SELECT bf_dedup_table('t', 'k', {options})")
        return ["has only the keys of its table" in "".join(db.notices()),
                db.value("SELECT bf_exists_many('t_seen', '{ours,theirs}'::text[])")]

    with server_of(release, redis) as server:
        db = server.connect()
        install(db)
        db.run("CREATE TABLE t (k text); SELECT bf_dedup_table('t', 'k', 100, 1e-9)")
        db.run("INSERT INTO t VALUES ('ours'); INSERT INTO t_seen VALUES ('theirs')")
        db = install_current(server)
        db.run(UPDATE)
        assert call("on_duplicate => 'error'") == [False, [True, True]]
        assert call(change) == [forgets, [True, not forgets]]
        assert call(change) == [False, [True, not forgets]]
        db.run("SELECT bf_dedup_table('t', 'k', on_duplicate => 'skip')")
        assert db.rows("INSERT INTO t VALUES ('ours'), ('theirs') RETURNING k") == [("theirs",)]


@pytest.mark.parametrize("partitioning", ["", "PARTITION BY LIST (url)"])
def test_a_guard_on_bf_fingerprint_gets_its_scheme_and_keeps_its_keys(redis, partitioning):
    offer = "INSERT INTO t VALUES ('http://kept/'), ('http://gone/'), ('http://new/') RETURNING url"
    with server_of("1.1", redis) as server:
        db = server.connect()
        install(db)
        db.run(f"CREATE TABLE t (url text) {partitioning}")
        if partitioning:
            db.run("CREATE TABLE rest PARTITION OF t DEFAULT")
        db.run("SELECT bf_unique('t', 'bf_fingerprint(url)', capacity => 100)")
        db.run("INSERT INTO t VALUES ('http://kept/'), ('http://gone/')")
        db.run("DELETE FROM t WHERE url = 'http://gone/'")
        db = install_current(server)
        db.run(UPDATE)
        assert "zz_t_seen_update on table public.t calls bf_fingerprint" in "".join(db.notices())
        refused(db, "22023", offer)

        trigger = db.value("SELECT pg_get_triggerdef(oid) FROM pg_trigger"
                           " WHERE tgname = 'zz_t_seen_update' AND tgrelid = 't'::regclass")
        db.run(trigger.replace("CREATE", "CREATE OR REPLACE")
               .replace("new.url", "new.url, scheme => 'scrapy'"))
        db.run("ALTER TABLE t ENABLE ALWAYS TRIGGER zz_t_seen_update")
        assert db.column(offer) == ["http://new/"]


def test_a_trigger_from_a_dump_of_1_1_follows_a_rename(postgres, db, redis):
    db.run("DROP EXTENSION bloomredis")
    restore("1.1", postgres, db, redis)
    db.run("ALTER TABLE shared RENAME url TO link; ALTER TABLE shared_seen RENAME TO links_seen")
    assert db.rows("SELECT filter::text, key, trigger_name FROM bf_guards()"
                   " WHERE relation = 'shared'::regclass") == [("links_seen", "link", None)]


SHARED_FILTERS = {
    "sized": "bf_create('sized', 1000, 1e-9)",
    "grown": "bf_create('grown', 10, 1e-9)",
    "counts": "bf_create('counts', 1000, 1e-9, counting => true)",
    "recent": "bf_create('recent', 1000, 1e-9, ttl => '1 day')",
    "classic": "bf_create_classic('classic', 'classic', bits => 20)",
    "keyed": "bf_create_keyed('keyed', 'keyed', 1000, 1e-9)",
}

# New in 1.1. Another program has made the key of the last.
NATIVE_FILTERS = {
    "native": "bf_create_native('native', 10, 1e-9, key => 'native')",
    "fixed": "bf_create_native('fixed', 1000, 1e-9, key => 'fixed', growth => false)",
    "attached": "bf_attach('attached', 'attached')",
}

# The second could also discard rows that it has marked.
MARKING_VIEWS = {
    "fresh": "SELECT url FROM source WHERE bf_insert('viewed', url)",
    "partly": "SELECT url FROM source WHERE bf_insert('viewed', 'x' || url) EXCEPT SELECT 'x'",
}


@each_release
@pytest.mark.parametrize("by_dump", [False, True], ids=["update", "dump"])
def test_what_a_running_release_has_made(redis, release, by_dump):
    """Only a restored dump is a copy, whose shared filters have to be accepted."""
    guards = {"plain": "bf_dedup_table('plain', 'url', 1000, 1e-9)",
              "verified": "bf_dedup_table('verified', 'url', 1000, 1e-9, verify => true)",
              "counted": "bf_dedup_table('counted', 'url', 1000, 1e-9, counting => true)"}
    native = {} if release == "1.0" else NATIVE_FILTERS
    if release != "1.0":
        guards |= {"owned": "bf_unique('owned', 'url')",
                   "exact": "bf_unique('exact', 'url', exact => true)",
                   "manual": """bf_create_native('manual_seen', 1000, 1e-9);
                       CREATE TRIGGER dedup BEFORE INSERT ON manual
                       FOR EACH ROW EXECUTE FUNCTION bf_dedup('manual_seen', 'url')"""}
        redis.client.execute_command("BF.RESERVE", "attached", "1e-9", 1000)

    def offer(table, last):
        return db.run(f"INSERT INTO {table} SELECT generate_series(1, {last})")

    with server_of(release, redis) as server:
        db = server.connect()
        install(db)
        for name, call in {**SHARED_FILTERS, **native, **guards}.items():
            if name in guards:
                db.run(f"CREATE TABLE {name} (url text); CREATE INDEX ON {name} (url)")
            db.run(f"SELECT {call}")
            offer(name, 40)
        db.run("SELECT bf_create('viewed', 1000, 1e-9); CREATE TABLE source (url text)")
        offer("source", 40)
        for name, query in MARKING_VIEWS.items():
            db.run(f"CREATE MATERIALIZED VIEW {name} AS {query}")
        db.run("INSERT INTO source VALUES ('later')")
        dump = server.run("pg_dump")
        db = install_current(server)
        if by_dump:
            db.run("CREATE DATABASE restored")
            server.run("psql", "-X", "--set=ON_ERROR_STOP=1", stdin=dump, database="restored")
            db = server.connect("restored")
            db.run("SELECT bf_accept(filter) FROM bf_status WHERE state = 'copy'")
        else:
            db.run(UPDATE)

        for name in {**SHARED_FILTERS, **native}:
            assert db.column("SELECT n FROM generate_series(1, 45) n"
                             f" WHERE bf_insert('{name}', n::text)") == [41, 42, 43, 44, 45], name
        for table in guards:
            assert [offer(table, 45), offer(table, 45)] == [5, 0], table
        for key in native:
            assert redis.client.execute_command("BF.MEXISTS", key, 1, 45, 46) == [1, 1, 0], key

        warnings = server.log().count("WARNING:  a materialized view cannot mark rows")
        assert warnings == (len(MARKING_VIEWS) if by_dump else 0)
        for name in MARKING_VIEWS:
            assert db.value(f"SELECT count(*) FROM {name}") == (0 if by_dump else 40)
            refused(db, "0A000", f"REFRESH MATERIALIZED VIEW {name}")
        assert db.value("SELECT bf_exists_many('viewed', '{40, x40, later, xlater}'::text[])") == [
            True, True, False, False]


@pytest.mark.once
@pytest.mark.parametrize("updates_first", [True, False])
def test_pg_upgrade_makes_a_copy_only_before_the_update(redis, updates_first):
    with server_of("1.1", redis) as old:
        install(old.connect())
        old.connect().run("SELECT bf_create('seen', 100); INSERT INTO seen VALUES ('a')")
        if updates_first:
            install_current(old).run(UPDATE)
        with old.upgraded() as new:
            db = new.connect()
            if not updates_first:
                db.run(UPDATE)
                assert "bf_accept" in refused(db, "55000", "SELECT bf_insert('seen', 'b')")
                db.run("SELECT bf_accept(filter) FROM bf_status WHERE state = 'copy'")
            assert db.row("SELECT bf_insert('seen', 'a'), bf_insert('seen', 'b')") == (False, True)


def adopt_staged_marks(db, redis):
    """Only the database that staged marks finishes them, so put them under a commit of this one."""
    db.run("INSERT INTO seen VALUES ('ours')")
    wait_until(lambda: len(staged_lines(redis)) == 1, "only the sample to be staged")
    (register,), (marks,) = redis.client.keys("seen:register*"), redis.client.keys(
        "seen:staged:%s*" % staged_lines(redis)[0].split()[1].decode())
    *_, staged = lines = sorted((line.split() for line in redis.client.get(register).splitlines()),
                                key=lambda words: words[0] == b"staged")
    database = b"%x" % db.value("SELECT oid FROM pg_database WHERE datname = current_database()")
    (user,) = (words for words in lines[1:-1] if words[2] == database and int(words[5], 16))
    xid = int(user[5], 16)
    staged[2:7], staged[9] = [*user[1:5], b"%x" % xid], b"0"
    redis.client.set(register, b"".join(b" ".join(words) + b"\n" for words in lines))
    redis.client.setrange(marks, 0, xid.to_bytes(8, "big"))


def test_a_dump_of_2_0_restores(postgres, db, redis):
    """Each guard took 1 to 40 and lost the rows 1 to 3. The last 10 marks of `seen` are staged."""
    db.run("DROP EXTENSION bloomredis")
    restore("2.0", postgres, db, redis)
    for name in ("seen", "shared_seen"):
        assert "bf_accept" in refused(db, "55000", f"SELECT bf_exists('{name}', '1')")
        db.run("SELECT bf_accept(%s)", name)

    new = "SELECT n FROM generate_series(1, 42) n WHERE NOT bf_exists('seen', n::text)"
    assert db.column(new) == list(range(31, 43))
    adopt_staged_marks(db, redis)
    assert db.another().column(new) == [41, 42]
    for table in ("owned", "shared", "exact", "remembering"):
        freed = [] if table == "remembering" else [1, 2, 3]
        assert db.column(f"INSERT INTO {table} SELECT generate_series(1, 42)"
                         " RETURNING url::int") == [*freed, 41, 42], table
