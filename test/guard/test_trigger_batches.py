"""An INSERT through a trigger makes one exchange to look up, one to check and one to write."""

import random

import pytest

from checks import URL, counting, refused, urls
from harness import Fault
from plans import read_ahead_nodes

WRITE_AFTER_COMMIT = b"local k, call"


def guard(db, options="", columns="url"):
    db.run("CREATE TABLE t (id serial, site int DEFAULT 1, url text, at timestamptz"
           " DEFAULT clock_timestamp())")
    db.run(f"SELECT bf_dedup_table('t', '{{{columns}}}'::text[], error_rate => 1e-6{options})")
    db.notices()


def values(first, last):
    return "INSERT INTO t (url) VALUES " + ", ".join(f"('{url}')" for url in urls(first, last))


def select(first, last):
    return f"INSERT INTO t (url) SELECT {URL} FROM generate_series({first}, {last}) n"


def unnest(first, last):
    return f"INSERT INTO t (url) SELECT unnest(ARRAY{urls(first, last)})"


def unnest_sites(first, last):
    return f"INSERT INTO t (url, site, id, at) SELECT unnest(ARRAY{urls(first, last)}), 1, 0, NULL"


def skipped(db):
    return db.value("SELECT rows_skipped FROM bf_info('t_seen')")


def unmarked(db):
    return db.another().value("SELECT count(*) FROM t WHERE NOT bf_exists('t_seen', url)")


@pytest.mark.parametrize("statement, rows, options, columns", [
    (values, 20, "", "url"), (select, 20, "", "site,url"), (unnest, 20, "", "url"),
    (unnest_sites, 20, "", "site,url"),
    (select, 1000, "", "url"), (values, 20, ", ttl => '100 years'", "url"),
    (values, 40, ", capacity => 1000", "url")])
def test_three_round_trips(db, statement, rows, options, columns):
    guard(db, options, columns)
    db.run("SET bloomredis.cache_size = 0")
    db.run(statement(1, rows))
    with counting(db) as change:
        assert db.run(statement(rows // 2 + 1, rows // 2 + rows)) == rows // 2
    assert change["round_trips"] == 3
    assert skipped(db) == rows // 2


def test_sealed_layers_cost_no_round_trip(db):
    guard(db, ", capacity => 100")
    db.run("SET bloomredis.cache_size = 0")
    db.run(select(1, 1000))
    assert db.value("SELECT layers FROM bf_info('t_seen')") > 2
    with counting(db) as change:
        assert db.run(values(995, 1004)) == 4
    assert change["round_trips"] == 3
    assert unmarked(db) == 0


def test_a_statement_prepared_before_the_library_was_loaded(db):
    guard(db.another())
    db.run("SET bloomredis.cache_size = 0")
    db.run(f"SET plan_cache_mode = force_generic_plan; PREPARE load (int) AS {select('$1', 40)}")
    db.run("EXECUTE load (21)")
    with counting(db) as change:
        assert db.run("EXECUTE load (1)") == 20
    assert change["round_trips"] == 3


def test_a_writer_needs_no_right_to_bf_key(db):
    guard(db, columns="site,url")
    writer = f"{db.database}_writer"
    db.run(f"CREATE ROLE {writer}; GRANT ALL ON t, t_seen, t_id_seq TO {writer}")
    db.run(f"SET plan_cache_mode = force_generic_plan; PREPARE load AS {select(1, 5)}")
    assert read_ahead_nodes(db, "EXECUTE load")
    db.run(f"REVOKE ALL ON FUNCTION bf_key FROM public; SET ROLE {writer}")
    assert db.run("EXECUTE load") == 5


def test_a_trigger_that_never_fires_needs_no_filter(db, redis):
    db.run("LOAD 'bloomredis'; CREATE TABLE t (url text);"
           "CREATE TRIGGER dedup BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.url = '')"
           " EXECUTE FUNCTION bf_dedup('missing', 'url');"
           "CREATE TRIGGER wrong BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.url = '')"
           " EXECUTE FUNCTION bf_dedup('missing', 'no_column')")
    assert read_ahead_nodes(db, values(1, 5))
    assert db.run(values(1, 5)) == 5


@pytest.mark.parametrize("sqlstate, command", [
    ("53000", "CONFIG SET maxmemory 1"), ("28000", "ACL SETUSER default -setrange"),
    ("28000", "ACL SETUSER default -bitfield"), ("55000", "FLUSHALL")])
def test_the_check_still_aborts_the_commit(db, redis, sqlstate, command):
    guard(db)
    db.run(f"BEGIN; {values(1, 20)}")
    redis.client.execute_command(*command.split())
    refused(db, sqlstate, "COMMIT")
    assert db.value("SELECT count(*) FROM t") == 0


def test_the_check_finds_any_lost_block(db, redis):
    guard(db)
    db.run(f"BEGIN; {select(1, 500)}")
    redis.client.delete(max(redis.client.keys("*t_seen:*:[0-9]")))
    refused(db, "55000", "COMMIT")


@pytest.mark.parametrize("meanwhile", [
    f"INSERT INTO t_seen SELECT {URL} FROM generate_series(1001, {last}) n" for last in (1030, 3000)
], ids=["changes the windows", "seals the block"])
def test_another_writer_between_the_check_and_the_write(db, proxy, meanwhile):
    guard(db, ", capacity => 100")
    stall = proxy.inject(Fault("stall", WRITE_AFTER_COMMIT, side="request"))
    insert = db.start(values(1, 8))
    assert stall.struck.wait(10)
    other = db.another()
    other.run(meanwhile)
    stall.release()
    insert.result(10)
    assert db.notices() == []
    assert unmarked(db) == 0
    assert all(other.value("SELECT bf_exists_many('t_seen', %s)", urls(1001, 1030)))


def test_a_write_that_is_sent_again_counts_its_skipped_rows_once(db, proxy):
    guard(db)
    db.run(values(1, 10))
    cut = proxy.inject(Fault("cut", b"INCRBY"))
    assert db.run(values(1, 20)) == 10
    assert cut.struck.is_set() and db.notices() == []
    assert (skipped(db), unmarked(db)) == (10, 0)


def test_a_count_that_redis_refuses_does_not_fail_the_write(db, redis):
    guard(db)
    db.run(values(1, 10))
    redis.client.execute_command("ACL SETUSER default -incrby")
    assert db.run(values(1, 20)) == 10
    assert db.notices() == [] and unmarked(db) == 0


@pytest.mark.once
def test_small_writes_leave_the_blocks_that_claims_would(db, redis):
    """Claims set cells one by one in Redis. The filter is so small that marks share windows."""
    db.run("SELECT bf_create('written', 200, 0.01, key => 'w'),"
           " bf_create('claimed', 200, 0.01, key => 'c')")
    chance = random.Random(1)
    for _ in range(80):
        batch = [str(chance.randrange(3000)) for _ in range(chance.randint(1, 25))]
        db.run("INSERT INTO written SELECT unnest(%s)", batch)
        db.run("SELECT bf_claim_many('claimed', %s)", batch)

    def blocks(key):
        """Each block's cells, fill and seal, without its count of changes."""
        return sorted((block[:-8], block[-4:])
                      for block in redis.client.mget(redis.client.keys(f"{key}:*:[0-9]")))

    assert len(blocks("w")) > 2 and blocks("w") == blocks("c")


@pytest.mark.parametrize("key, nodes", [("url", 1), ("lower(url)", 0), ("site", 0)])
def test_an_owned_filter_is_read_ahead_only_for_a_column_of_text(db, key, nodes):
    db.run("CREATE TABLE t (site int, url text); SELECT bf_unique('t', %s)", key)
    assert len(read_ahead_nodes(db, select(1, 20))) == nodes


@pytest.mark.parametrize("readahead", ["on", "off"])
def test_reading_ahead_changes_no_answer_of_an_owned_filter(db, readahead):
    db.run("CREATE TABLE t (url text); SELECT bf_unique('t', 'url')")
    db.run(f"SET bloomredis.enable_readahead = {readahead}")
    db.run(select(1, 3000))
    db.run(f"DELETE FROM t WHERE url IN (SELECT {URL} FROM generate_series(1, 3000, 3) n)")
    assert db.run(f"{select(1, 6000)}, generate_series(1, 2)") == 4000

    # Each row is offered before the next one is deleted, and so finds its key taken.
    db.run("TRUNCATE t; INSERT INTO t VALUES ('a'), ('aa'), ('aaa')")
    assert db.error("WITH gone AS (DELETE FROM t RETURNING url)"
                    " INSERT INTO t SELECT url || 'a' FROM gone").pgcode == "0A000"
