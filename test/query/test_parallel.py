"""Look-ups run in parallel workers, and give the answers that the leader alone would."""

import pytest

from checks import URL, counting, refused
from plans import PARALLEL

POSTGRES_SETTINGS = {"bloomredis.shared_memory": "900MB"}

ROWS = 6000
SEEN = "SELECT n FROM numbers WHERE bf_exists('f', url)"

CREATE = {
    "sized": "bf_create('f', 1e6, 1e-6)",
    "small": "bf_create('f', 1e4, 1e-6)",
    "counting": "bf_create('f', 1e5, 1e-6, counting => true)",
    "classic": "bf_create_classic('f', 'f', bits => 24)",
    "owned": "bf_create_owned('f', 500, 1e-6)",
    "owned with ttl": "bf_create_owned('f', 1e4, 1e-6, ttl => '1 day')",
}


def set_up(db, kind):
    """The filter has every third of the numbers, and only workers scan them."""
    db.run(f"SELECT {CREATE[kind]};"
           f" CREATE TABLE numbers AS SELECT n, {URL} url FROM generate_series(1, {ROWS}) n;"
           " INSERT INTO numbers VALUES (0, NULL); ANALYZE numbers;"
           " INSERT INTO f SELECT url FROM numbers WHERE n % 3 = 0 AND n > 0")
    db.run(f"{PARALLEL}; SET parallel_leader_participation = off")
    return set(range(3, ROWS + 1, 3))


def explain(db, query):
    return db.value(f"EXPLAIN (ANALYZE, FORMAT json) {query}")[0]["Plan"]


@pytest.mark.parametrize("kind", CREATE)
def test_workers_give_the_same_answers(db, kind):
    seen = set_up(db, kind)
    assert explain(db, SEEN)["Workers Launched"] == 2
    for setting in ("copy_cost = 0", "cache_size = 0", "enable_readahead = off"):
        db.run(f"SET bloomredis.{setting}")
        assert set(db.column(SEEN)) == seen, setting
        assert db.value("SELECT count(*) FROM numbers WHERE NOT bf_exists('f', url)") == (
            ROWS + 1 - len(seen)), setting


@pytest.mark.parametrize("kind", ["sized", "owned"])
def test_the_leader_counts_its_workers_lookups(db, kind):
    set_up(db, kind)
    with counting(db) as change:
        node = explain(db, SEEN)["Plans"][0]
    assert node["Look-ups"] == change["lookups"] == ROWS
    assert (node["Round Trips"] > 0) == (change["round_trips"] > 0) == (kind == "sized")


@pytest.mark.parametrize("kind", ["sized", "classic", "owned"])
def test_own_changes_are_seen_by_cached_plans_and_functions(db, kind):
    seen = set_up(db, kind)
    db.run(f"""
        PREPARE direct AS {SEEN};
        CREATE FUNCTION wrapped(url text) RETURNS boolean PARALLEL SAFE LANGUAGE plpgsql
            AS $$ BEGIN RETURN bf_exists('f', url); END $$;
        PREPARE indirect AS SELECT n FROM numbers WHERE wrapped(url);
        CREATE FUNCTION inside() RETURNS SETOF int LANGUAGE plpgsql
            AS $$ BEGIN RETURN QUERY {SEEN}; END $$""")

    def check(expected, workers):
        for query in ("EXECUTE direct", "EXECUTE indirect", "SELECT inside()"):
            assert set(db.column(query)) == expected, query
        assert explain(db, "EXECUTE direct")["Workers Launched"] == workers

    check(seen, 2)
    db.run("BEGIN; SELECT bf_insert('f', url) FROM numbers WHERE n = 1")
    check(seen | {1}, 0)
    db.run("TRUNCATE f")
    assert db.column("EXECUTE direct") == db.column("EXECUTE indirect") == []
    db.run("ROLLBACK")
    check(seen, 2)


@pytest.mark.parametrize("leader_takes_part", ["on", "off"])
@pytest.mark.parametrize("kind", ["sized", "owned"])
def test_settings_hold_when_a_parallel_query_loads_the_library(db, kind, leader_takes_part):
    """The planner does not look inside these functions, so nothing loads it any sooner."""
    seen = set_up(db, kind)
    db.run("""
        SET bloomredis.filter = f;
        CREATE FUNCTION url_setting() RETURNS text PARALLEL SAFE LANGUAGE plpgsql
            AS $$ BEGIN PERFORM bf_url(''); RETURN current_setting('bloomredis.url'); END $$;
        CREATE FUNCTION wrapped(url text) RETURNS boolean PARALLEL SAFE LANGUAGE plpgsql
            AS $$ BEGIN RETURN bf_exists(url); END $$""")
    url = db.value("SHOW bloomredis.url")
    settings = db.rows("SELECT name, setting FROM pg_settings"
                       " WHERE name LIKE 'bloomredis.%' AND context <> 'sighup'")

    def first_query(query):
        with db.another() as fresh:
            fresh.run(f"{PARALLEL}; SET parallel_leader_participation = {leader_takes_part}")
            for name, value in settings:
                fresh.run(f"SET {name} = %s", value)
            result = set(fresh.column(query))
            assert fresh.notices() == [] and fresh.value("SHOW bloomredis.url") == url
            return result

    assert first_query("SELECT url_setting() FROM numbers") == {url}
    assert first_query("SELECT n FROM numbers WHERE wrapped(url)") == seen


@pytest.mark.parametrize("kind", ["sized", "owned"])
def test_a_worker_refuses_inserts_that_it_could_not_commit(db, kind):
    set_up(db, kind)
    db.run("CREATE FUNCTION mislabeled(url text) RETURNS boolean PARALLEL SAFE LANGUAGE plpgsql"
           " AS $$ BEGIN RETURN bf_insert('f', url); END $$")
    refused(db, "25000", "SELECT count(*) FROM numbers WHERE mislabeled(url)")


def test_other_queries_keep_their_workers(db):
    set_up(db, "sized")
    db.run("BEGIN; SELECT bf_insert('f', 'waiting')")
    assert explain(db, "SELECT n FROM numbers WHERE n % 2 = 0")["Workers Launched"] == 2


def test_workers_share_one_copy_of_a_classic_filter(db):
    set_up(db, "classic")
    db.run("SET bloomredis.copy_cost = 0")
    size = db.value("SELECT bytes FROM bf_info('f')")
    assert size <= explain(db, SEEN)["Plans"][0]["Bytes Copied"] <= 2 * size

    # Nothing tells whether that copy is still right, so the next statement makes its own.
    db.another().run("SELECT bf_insert('f', url) FROM numbers WHERE n = 1")
    assert 1 in db.column(SEEN)


def test_a_mirror_is_asked_again_after_each_commit(db):
    """Answers that were read ahead give way to a commit in the middle of their batch."""
    db.run("CREATE EXTENSION dblink")
    seen = set_up(db, "owned")
    db.run("SET max_parallel_workers_per_gather = 0")
    db.run("SELECT dblink_connect(format('dbname=%s port=%s host=%s user=postgres',"
           " current_database(), current_setting('port'),"
           " current_setting('unix_socket_directories')))")
    rows = db.rows("SELECT n, CASE n WHEN 3001 THEN dblink_exec("
                   " 'INSERT INTO f SELECT url FROM numbers WHERE n IN (3002, 3010)') END"
                   " FROM numbers WHERE NOT bf_exists('f', url)")
    assert set(range(ROWS + 1)) - {n for n, _ in rows} == seen | {3002, 3010}
