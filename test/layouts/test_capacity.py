"""A filter keeps its error rate: one that cannot grow refuses new values, and loses nothing."""

import random
import re

import pytest

from checks import URL, at_most_by_chance, counting, refused
from filters import found, info, load, series
from harness import scratch_directory

# Each holds about 20,000 values at an error rate of 1%.
CREATE = {
    "sized": "SELECT bf_create('seen', 20000, 0.01, growth => false)",
    "counting": "SELECT bf_create('seen', 20000, 0.01, counting => true)",
    "ttl": "SELECT bf_create('seen', 20000, 0.01, growth => false, ttl => '1000 days')",
    "owned": "SELECT bf_create_owned('seen', 20000, 0.01, growth => false)",
    "keyed": "SELECT bf_create_keyed('seen', 'seen', 20000, 0.01)",
    "classic": "SELECT bf_create_classic('seen', 'seen', blocks => 2, bits => 17,"
               " error_rate => 0.01)",
}
STEP = 500


def store(first, last, call="'seen', v"):
    return f"INSERT INTO pages SELECT v FROM ({series(first, last)}) s WHERE bf_insert({call})"


def fill(db):
    """Stores values until they are refused. Returns how many were offered before, and the error."""
    db.run("CREATE TABLE pages (url text)")
    for done in range(0, 60000, STEP):
        try:
            db.run(store(done + 1, done + STEP))
        except Exception as error:
            assert error.pgcode == "53000", error
            return done, error
    raise AssertionError("it was never full")


def remedies(hint):
    """The statements that make room, and the one that accepts a higher rate if any would do."""
    return re.findall(r"ALTER FOREIGN TABLE .*?\);(?: TRUNCATE \S+;)?", hint)


def fill_as_a_crawler(redis, key, halvings):
    """Sets all bits of a 30-bit block or, at random, 7/8 of one in 2^halvings."""
    size = 2**20
    generator = random.Random(1)
    bits = 0
    for _ in range(3):
        bits |= generator.getrandbits(8 * size)
    for _ in range(halvings):
        bits &= generator.getrandbits(8 * size)
    piece = bits.to_bytes(size, "big") if halvings else b"\xff" * size
    for start in reversed(range(0, 2**27, size)):
        redis.client.setrange(key, start, piece)


@pytest.mark.parametrize("kind", CREATE)
def test_a_full_filter_refuses_and_loses_nothing(db, kind):
    db.run(CREATE[kind])
    held, error = fill(db)

    assert 20000 <= held <= 30000 and db.notices() == []
    assert found(db, 1, held) == held
    assert found(db, -40000, -1) <= at_most_by_chance(40000, 0.0115)
    assert db.value("SELECT max(substring(url, '\\d+$')::int) FROM pages") <= held
    assert found(db, held + 1, held + STEP) <= at_most_by_chance(STEP, 0.0115)

    db.run(remedies(error.diag.message_hint)[1])
    assert db.run(store(held + 1, held + STEP)) >= 0.9 * STEP
    assert found(db, 1, held) == held


@pytest.mark.parametrize("kind", CREATE)
def test_the_hint_makes_room(db, kind):
    db.run(CREATE[kind])
    error = db.error(f"INSERT INTO seen {series(1, 50000)}")
    assert error.pgcode == "53000" and found(db, 1, 1000) == 0

    db.run(f"BEGIN; {remedies(error.diag.message_hint)[0]}")
    load(db, 1, 50000)
    db.run("COMMIT")
    assert found(db, 1, 50000) == 50000


@pytest.mark.parametrize("kind", CREATE)
def test_a_higher_rate_is_offered_only_if_it_takes_the_load(db, kind):
    db.run(CREATE[kind])
    _, *higher_rate = remedies(db.error(f"INSERT INTO seen {series(1, 200000)}").diag.message_hint)
    assert len(higher_rate) == (kind == "classic")

    _, higher_rate = remedies(db.error(f"INSERT INTO seen {series(1, 35000)}").diag.message_hint)
    db.run(higher_rate)
    load(db, 1, 35000)
    assert found(db, 1, 35000) == 35000


def test_a_classic_filter_that_is_sampled_stops_at_its_limit(db):
    db.run("SELECT bf_create_classic('seen', 'seen', bits => 26, error_rate => 1e-6)")
    limit = info(db)["capacity"]
    load(db, 1, int(0.98 * limit))
    refused(db, "53000", f"INSERT INTO seen {series(-int(0.035 * limit), -1)}")


@pytest.mark.parametrize("kind", CREATE)
def test_repeats_take_no_room(db, kind):
    db.run(CREATE[kind])
    load(db, 1, 10000)
    load(db, 1, 60000, "'https://example.org/' || n % 19000")
    load(db, 1, 19000)
    assert found(db, 1, 19000) == 19000


@pytest.mark.parametrize("kind", ["sized", "keyed", "classic"])
def test_claims_are_refused_before_they_are_made(db, kind):
    db.run(CREATE[kind])
    claim = "SELECT bf_claim_many('seen', array_agg(v)) FROM ({}) s"
    load(db, 1, 19000)
    for first in range(19001, 30000, STEP):
        try:
            db.run(claim.format(series(first, first + STEP - 1)))
        except Exception as error:
            assert error.pgcode == "53000"
            break
    assert 20000 < first < 29000
    assert found(db, first, first + STEP - 1) <= at_most_by_chance(STEP, 0.0115)
    assert not db.value("SELECT bf_claim('seen', 'https://example.org/1')")


@pytest.mark.parametrize("kind", ["sized", "ttl", "classic"])
def test_a_merge_is_refused_past_the_rate(db, kind):
    db.run(CREATE[kind])
    db.run(CREATE[kind].replace("'seen'", "'other'"))
    load(db, 1, 15000)
    db.run(f"INSERT INTO other {series(1, 18000)}")
    db.run("SELECT bf_merge('seen', 'other')")

    db.run(f"TRUNCATE other; INSERT INTO other {series(20001, 35000)}")
    refused(db, "53000", "SELECT bf_merge('seen', 'other')")

    # Each fits alone, but not both.
    db.run("TRUNCATE seen")
    db.run("BEGIN; SELECT bf_merge('seen', 'other')")
    load(db, 1, 15000)
    refused(db, "53000", "COMMIT")
    assert found(db, 20001, 21000) == 0


def test_an_import_that_is_past_the_rate_opens_and_takes_no_more(db):
    db.run(CREATE["sized"])
    db.run(CREATE["sized"].replace("'seen'", "'other'"))
    db.run("ALTER FOREIGN TABLE other OPTIONS (SET error_rate '0.2')")
    db.run(f"INSERT INTO other {series(1, 30000)}")
    db.run("SELECT bf_import('seen', part) FROM bf_export('other') part")

    assert found(db, 1, 30000) == 30000
    refused(db, "53000", f"INSERT INTO seen {series(30001, 30010)}")
    assert db.value("SELECT state FROM bf_status WHERE filter = 'seen'::regclass") == "full"


def test_default_rates(db):
    db.run("""SELECT bf_create('a', 10), bf_create_owned('b', 10), bf_create_classic('c', 'c'),
              bf_attach_scrapy('d', 'd'), bf_create_classic('e', 'e', bits => 30),
              bf_create_classic('f', 'f', bits => 20, error_rate => 1e-4)""")
    rates = dict(db.rows("SELECT filter::text, (bf_info(filter)).error_rate FROM bf_filters"))
    assert rates == {"a": 1e-9, "b": 1e-9, "c": 1e-6, "d": 1e-6, "e": None, "f": 1e-4,
                     "bf_default": 1e-6}
    assert db.value("SELECT capacity FROM bf_info()") == pytest.approx(14e6, rel=0.02)


def test_a_classic_filter_without_a_rate_is_only_reported(db):
    db.run("SELECT bf_create_classic('seen', 'seen', bits => 17)")
    state = "SELECT state FROM bf_status WHERE filter = 'seen'::regclass"
    load(db, 1, 5000)
    assert db.value(state) == "ok"
    load(db, 5001, 10000)
    assert 1e-3 < info(db)["current_error_rate"] < 1e-2 and db.value(state) == "full"


def test_bf_default_when_crawlers_have_filled_it(db, redis):
    db.run("CREATE TABLE pages (url text)")
    insert = store(1, 10, call="v")
    fill_as_a_crawler(redis, "bloomfilter0", 4)
    assert db.run(store(-10, -1, call="v")) == 10

    # Even this near the limit a commit makes no extra round trip, and counts few bits.
    redis.client.config_resetstat()
    with counting(db) as near:
        db.run(store(-20, -11, call="v"))
    assert redis.client.info("commandstats")["cmdstat_bitcount"]["calls"] <= 64
    db.run("ALTER FOREIGN TABLE bf_default OPTIONS (SET error_rate '1')")
    db.run(store(-30, -21, call="v"))
    with counting(db) as unchecked:
        db.run(store(-40, -31, call="v"))
    assert near["round_trips"] == unchecked["round_trips"]
    db.run("ALTER FOREIGN TABLE bf_default OPTIONS (SET error_rate '1e-6')")

    fill_as_a_crawler(redis, "bloomfilter0", 3)
    hint = db.error(insert).diag.message_hint
    refused(db, "53000", "SELECT bf_claim('new')")
    assert not db.value("SELECT bf_exists('new')")
    db.run(remedies(hint)[1])
    assert db.run(insert) == 10

    # Now every value is "seen", so there would be nothing to commit.
    fill_as_a_crawler(redis, "bloomfilter0", 0)
    refused(db, "53000", store(11, 20, call="v"))
    refused(db, "53000", f"SELECT bf_insert_many(array_agg({URL})) FROM generate_series(1, 9) n")


@pytest.mark.parametrize("setting", ["copy_cost = 0", "copy_cost = 1", "cache_size = 0",
                                     "enable_readahead = off"])
def test_look_ups_do_not_drop_rows_on_the_word_of_an_overfilled_filter(db, redis, setting):
    urls = f"(SELECT {URL} v FROM generate_series(1, 5000) n) s"
    queries = [f"SELECT v FROM {urls} WHERE NOT bf_exists('seen', v)",
               f"SELECT bf_exists_many('seen', array_agg(v)) FROM {urls}"]
    db.run(f"{CREATE['classic']}; SET bloomredis.{setting}")
    load(db, -10, -1)
    assert db.run(queries[0]) == 5000
    redis.client.mset({"seen0": b"\xff" * 2**14, "seen1": b"\xff" * 2**14})
    for session in (db, db.another()):
        session.run(f"SET bloomredis.{setting}")
        for query in queries:
            refused(session, "53000", query)
    db.run(remedies(db.error(queries[0]).diag.message_hint)[1])
    assert db.run(queries[0]) == 0


def test_a_saturated_filter_refuses_a_load_that_goes_straight_to_a_copy(db, redis):
    db.run(f"{CREATE['classic']}; CREATE TABLE pages (url text)")
    db.run(store(1, 10))
    redis.client.mset({"seen0": b"\xff" * 2**14, "seen1": b"\xff" * 2**14})
    for session in (db, db.another()):
        session.run("SET bloomredis.copy_cost = 0")
        refused(session, "53000", store(11, 5000))


@pytest.mark.parametrize("kind, change", [
    ("classic", "SET bits '20'"), ("classic", "SET blocks '3'"), ("classic", "ADD seeds '5,7'"),
    ("classic", "SET digest 'sha1'"), ("keyed", "SET error_rate '0.001'"),
    ("keyed", "SET capacity '50000'")])
def test_a_new_shape_is_refused_unless_the_filter_is_emptied(db, kind, change):
    alter = f"ALTER FOREIGN TABLE seen OPTIONS ({change})"
    db.run(CREATE[kind])
    load(db, 1, 1000)

    assert "TRUNCATE" in refused(db, "55000", alter)
    refused(db, "55000", f"BEGIN; {alter}; SAVEPOINT s; TRUNCATE seen; ROLLBACK TO s; COMMIT")
    db.run(f"BEGIN; SAVEPOINT s; {alter}; ROLLBACK TO s; COMMIT")
    assert found(db, 1, 1000) == 1000

    db.run("TRUNCATE seen")
    db.run(alter)


def test_a_new_shape_with_a_truncate_or_a_new_key(db):
    db.run(CREATE["classic"])
    load(db, 1, 1000)
    db.run("BEGIN; TRUNCATE seen; ALTER FOREIGN TABLE seen OPTIONS (SET bits '20'); COMMIT")
    assert info(db)["estimated_count"] == 0
    load(db, 1, 1000)
    db.run("ALTER FOREIGN TABLE seen OPTIONS (SET bits '21', SET key 'another')")


@pytest.mark.parametrize("kind", ["sized", "owned"])
def test_bf_status_shows_a_pending_change(db, kind):
    status = "SELECT state, detail, remedy FROM bf_status WHERE filter = 'seen'::regclass"
    db.run(CREATE[kind])
    db.run("ALTER FOREIGN TABLE seen OPTIONS (SET error_rate '1e-6')")
    state, detail, remedy = db.row(status)
    assert state == "pending" and "0.01" in detail and "TRUNCATE" in remedy

    db.run("TRUNCATE seen")
    assert db.row(status)[0] == "ok" and info(db)["error_rate"] == 1e-6


@pytest.mark.parametrize("options", [[], ["--schema-only"], ["--clean", "--if-exists"]])
def test_a_remedy_for_bf_default_survives_a_dump(db, new_database, postgres, options):
    query = "SELECT error_rate, options->>'blocks' FROM bf_filters"
    db.run("ALTER FOREIGN TABLE bf_default OPTIONS (SET error_rate '1e-4', SET blocks '2')")
    db.run("CREATE VIEW uses AS SELECT bf_exists('bf_default', 'a')")
    dump = scratch_directory() / "dump"
    postgres.run("pg_dump", "--format=custom", f"--file={dump}", database=db.database)
    copy = new_database()
    for _ in range(2 if "--clean" in options else 1):
        postgres.run("pg_restore", "--exit-on-error", f"--dbname={copy.database}", *options, dump)
    assert copy.rows(query) == [(1e-4, "2")]

    for database in db, copy:
        database.run("DROP VIEW uses; DROP EXTENSION bloomredis")
        assert database.value("SELECT to_regclass('bf_default')") is None
