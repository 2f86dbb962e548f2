"""The extension as a set of SQL objects: their comments, any schema, any search_path, and DROP."""

import pytest

from search_path import TRAPS

CATALOGS = ["pg_aggregate", "pg_cast", "pg_class", "pg_depend", "pg_description", "pg_init_privs",
            "pg_foreign_data_wrapper", "pg_foreign_server", "pg_operator", "pg_proc", "pg_type"]

MEMBERS = """
    SELECT classid, objid, pg_describe_object(classid, objid, 0) AS name
    FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
    WHERE deptype = 'e' AND extname = 'bloomredis'"""


@pytest.fixture
def bare(db):
    db.run("DROP EXTENSION bloomredis")
    db.run("CREATE TABLE public.pages (url text, n int); INSERT INTO public.pages VALUES ('a', 1)")
    return db


def use_everything(db, schema):
    """These statements themselves name no function, operator or type without its schema."""
    assert db.value(f"SELECT {schema}.bf_exists('a')") is False
    db.run(f"SELECT {schema}.bf_create('public.seen', 100)")
    db.run(f"SELECT {schema}.bf_create_classic('public.classic', 'c', bits => 16, seeds => '{{5}}',"
           " hashes => 1)")
    db.run(f"SELECT {schema}.bf_create_keyed('public.keyed', 'k', 100)")
    for name in ("public.seen", "public.classic", "public.keyed"):
        db.run(f"INSERT INTO {name} VALUES ('a')")
        assert db.column(f"SELECT url FROM (VALUES ('a'), ('b')) staging (url)"
                         f" WHERE NOT {schema}.bf_exists('{name}', url)") == ["b"]
        db.run(f"TRUNCATE {name}")
        assert db.value(f"SELECT {schema}.bf_claim('{name}', 'a')") is True
    assert db.value(f"SELECT layout FROM {schema}.bf_info('public.seen')") == "sized"
    assert sorted(db.column(f"SELECT layout FROM {schema}.bf_filters")) == [
        "classic", "classic", "keyed", "sized"]

    db.run(f"SELECT {schema}.bf_dedup_table('public.pages', '{{url,n}}', 100, verify => true)")
    assert db.run("INSERT INTO public.pages VALUES ('a', 1), ('b', 1), ('b', 1), ('b', 2)") == 2
    assert db.value(f"SELECT {schema}.bf_contains({schema}.bf_agg(url, 10, 0.01), 'b')"
                    " FROM public.pages") is True
    db.run(f"SELECT {schema}.bf_drop('public.seen')")


def test_every_object_has_a_comment(db):
    """Array and row types are made, and shown, along with another object."""
    members = db.rows(f"""
        SELECT name, obj_description(objid, classid::regclass::name) FROM ({MEMBERS}) members
        WHERE (classid, objid) NOT IN (SELECT classid, objid FROM pg_depend
                                       WHERE deptype = 'i' AND classid = 'pg_type'::regclass)""")
    assert len(members) > 40
    assert [name for name, comment in members if not comment] == []


def test_drop_extension_leaves_nothing_and_can_be_undone(bare, redis):
    def catalog_sizes():
        return {name: bare.value(f"SELECT count(*) FROM {name}") for name in CATALOGS}

    before = catalog_sizes()
    for _ in range(2):
        bare.run("CREATE EXTENSION bloomredis")
        use_everything(bare, "public")
        assert bare.error("DROP EXTENSION bloomredis").pgcode == "2BP01"
        keys = set(redis.client.keys())
        bare.run("DROP EXTENSION bloomredis CASCADE; DROP INDEX pages_url_n_idx")
        assert catalog_sizes() == before
        assert set(redis.client.keys()) == keys
        assert bare.run("DELETE FROM pages WHERE url = 'b'") == 2
        redis.client.flushall()


def test_one_transaction_can_drop_the_filters_and_the_extension(db, redis):
    db.run("SELECT bf_create('a', 100), bf_create_classic('b', 'b', bits => 16)")
    db.run("SELECT bf_insert('a', 'x'), bf_insert('b', 'x')")
    db.run("BEGIN; SELECT bf_drop('a'), bf_drop('b'); DROP EXTENSION bloomredis; COMMIT")
    assert [key for key in redis.client.keys() if redis.client.ttl(key) < 0] == []


@pytest.mark.parametrize("schema", ["ext", '"Odd name.%s;"'])
def test_any_schema(bare, schema):
    bare.run(f"CREATE SCHEMA {schema}; CREATE EXTENSION bloomredis SCHEMA {schema}")
    bare.run("SET search_path = ''")
    use_everything(bare, schema)


def test_hostile_search_path(bare):
    bare.run("CREATE SCHEMA ext; CREATE EXTENSION bloomredis SCHEMA ext")
    bare.run("SET search_path = ext")
    bare.run(TRAPS)
    bare.run("SET search_path = pg_temp, trap, pg_catalog")
    for trapped in ("lower('A')", "1 = 1", "'a'::pg_catalog.text = 'a'"):
        assert "trapped" in bare.error(f"SELECT {trapped}").pgerror
    use_everything(bare, "ext")
