"""The update from 1.1, and its dumps, in which bf_url and bf_fingerprint changed."""

import re

import pytest

from releases import install_current, server_of

SCHEMA = """
    CREATE EXTENSION bloomredis; CREATE SCHEMA "Odd name";
    CREATE FUNCTION inner_key(url text) RETURNS text IMMUTABLE RETURN bf_url(url);
    CREATE FUNCTION outer_key(url text) RETURNS text IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN public.INNER_KEY(url); END';
    CREATE TABLE pages (url text, stored text GENERATED ALWAYS AS (bf_url(url)) STORED,
                        first text DEFAULT bf_url('http://a'));
    CREATE UNIQUE INDEX direct ON pages (bf_url(url));
    CREATE INDEX wrapped ON pages (outer_key(url));
    CREATE INDEX partial ON pages (url) WHERE bf_url(url) <> url;
    CREATE INDEX unrelated ON pages (lower(url));
    CREATE TABLE "Odd name".parts (url text) PARTITION BY LIST (url);
    CREATE TABLE part PARTITION OF "Odd name".parts DEFAULT;
    CREATE INDEX "Parted" ON "Odd name".parts (bf_url(url));
    INSERT INTO pages VALUES ('http://a/#/1');
    CREATE MATERIALIZED VIEW kept AS SELECT bf_url(url) FROM pages;
    CREATE VIEW computed AS SELECT bf_url(url) FROM pages;
    CREATE VIEW unnamed AS SELECT bf_fingerprint(url) FROM pages;
    CREATE VIEW named AS SELECT bf_fingerprint(url, scheme => 'scrapy') FROM pages"""


def test_the_update_names_what_it_outdates(redis):
    with server_of("1.1", redis) as server:
        db = server.connect()
        db.run(SCHEMA)
        fingerprint = db.value("TABLE unnamed")
        db = install_current(server)
        db.run("ALTER EXTENSION bloomredis UPDATE")
        said = "".join(db.notices())
        steps = re.findall("Run: (.*);", said)
        assert sorted(steps) == [
            "REFRESH MATERIALIZED VIEW public.kept", 'REINDEX INDEX "Odd name"."Parted"',
            "REINDEX INDEX public.direct", "REINDEX INDEX public.partial",
            "REINDEX INDEX public.wrapped"]
        assert re.search("column stored of table public.pages depends on bf_url", said)
        assert said.count("depends on bf_url") == 6
        assert re.findall(r"(\w+) calls bf_fingerprint", said) == ["unnamed"]

        for step in steps:
            db.run(step)
        assert db.run("INSERT INTO pages VALUES ('HTTP://A/#/1'), ('http://a/'), ('http://a/#/2')"
                      " ON CONFLICT DO NOTHING") == 2
        assert db.value("SELECT bf_fingerprint('http://a/#/1', scheme => 'scrapy')") == (
            fingerprint)


GUARDS = {"plain": "", "exact": ", exact => true"}


def test_guards_read_their_tables_after_the_update(redis):
    """1.1 marked the one stored row as http://a/, so its filters do not know it by its new key."""
    def offer(table, url):
        return db.run(f"INSERT INTO {table} VALUES (%s)", url)

    with server_of("1.1", redis) as server:
        db = server.connect()
        db.run("CREATE EXTENSION bloomredis; CREATE TABLE printed (url text);"
               " SELECT bf_unique('printed', 'bf_fingerprint(url)')")
        for table, options in GUARDS.items():
            db.run(f"CREATE TABLE {table} (url text); CREATE INDEX ON {table} (bf_url(url))")
            db.run(f"SELECT bf_unique('{table}', 'bf_url(url)', capacity => 1000{options})")
            assert [offer(table, "http://a/#/1"), offer(table, "http://a/#/2")] == [1, 0]
        db = install_current(server)
        db.run("ALTER EXTENSION bloomredis UPDATE")
        said = "".join(db.notices())
        assert "on table public.printed calls bf_fingerprint" in said
        for step in re.findall("Run: (.*);", said):
            db.run(step)

        for table in GUARDS:
            assert [offer(table, "HTTP://A/#/1"), offer(table, "http://a/#/2")] == [0, 1], table
            db.run(f"CALL bf_rebuild('{table}_seen')")
            assert [offer(table, "http://a/"), offer(table, "http://a/#/2")] == [1, 0], table

        assert "needs the argument scheme" in db.error("INSERT INTO printed VALUES ('a')").pgerror
        db.run("SELECT bf_drop('printed_seen')")
        db.run("SELECT bf_unique('printed', %s)", "bf_fingerprint(url, scheme => 'scrapy')")
        assert [offer("printed", "http://a/"), offer("printed", "http://A")] == [1, 0]


def restore_on_current(server, *options):
    """Dump the database of 1.1, and restore it in its place. Returns a session."""
    dump = server.run("pg_dump", *options)
    server.connect().run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    install_current(server)
    server.run("psql", "-X", "--set=ON_ERROR_STOP=1", stdin=dump)
    return server.connect()


def test_a_dump_that_relies_on_the_default_scheme_restores(redis):
    contents = "SELECT * FROM pages, kept ORDER BY 1, 4"
    with server_of("1.1", redis) as server:
        db = server.connect()
        db.run("""
            CREATE EXTENSION bloomredis;
            CREATE FUNCTION wrapped(url text) RETURNS text IMMUTABLE SET search_path = public
                LANGUAGE plpgsql AS 'BEGIN RETURN bf_fingerprint(url); END';
            CREATE TABLE pages (
                url text CHECK (bf_fingerprint(url) IS NOT NULL),
                unnamed text GENERATED ALWAYS AS (bf_fingerprint(url, 'PUT', 'a'::bytea)) STORED,
                named text GENERATED ALWAYS AS (bf_fingerprint(url, scheme => 'scrapy')) STORED);
            CREATE UNIQUE INDEX ON pages (bf_fingerprint(url));
            CREATE INDEX ON pages (wrapped(url));
            INSERT INTO pages VALUES ('http://a/1'), ('http://a/#!2');
            CREATE MATERIALIZED VIEW kept AS SELECT bf_fingerprint(url) FROM pages;
            CREATE TABLE named (url text);
            CREATE UNIQUE INDEX ON named (bf_fingerprint(url, scheme => 'scrapy'));
            INSERT INTO named VALUES ('http://a/1')""")
        before = db.rows(contents)
        db = restore_on_current(server)
        assert db.rows(contents) == before
        assert server.log().count("works only in a restore") == 1
        assert db.run("INSERT INTO named VALUES ('http://A/1'), ('http://a/2')"
                      " ON CONFLICT DO NOTHING") == 1
        assert "needs the argument scheme" in db.error("INSERT INTO pages VALUES ('a')").pgerror


@pytest.mark.parametrize("options", [[], ["--inserts"]])
def test_restored_guards_stop_duplicates_under_the_new_spellings(redis, options):
    with server_of("1.1", redis) as server:
        db = server.connect()
        db.run("CREATE EXTENSION bloomredis")
        for table, more in GUARDS.items():
            db.run(f"CREATE TABLE {table} (url text); CREATE INDEX ON {table} (bf_url(url))")
            db.run(f"SELECT bf_unique('{table}', 'bf_url(url)', capacity => 1000{more})")
            assert db.run(f"INSERT INTO {table} VALUES ('http://a/#/1'), ('http://a/#/2')") == 1
        db.run("CREATE TABLE printed (url text); INSERT INTO printed VALUES ('http://a/');"
               " SELECT bf_unique('printed', 'bf_fingerprint(url)', capacity => 1000)")

        db = restore_on_current(server, *options)
        for table in GUARDS:
            db.run(f"INSERT INTO {table} VALUES ('HTTP://A#/1'), ('http://a/#/2'), ('http://A#/2')")
            assert db.column(f"SELECT url FROM {table} ORDER BY 1") == [
                "http://a/#/1", "http://a/#/2"], table
        assert db.column("TABLE printed") == ["http://a/"]
