"""Creating, sharing and dropping sized filters."""

import time

import pytest

from checks import data_keys, refused
from filters import CREATE_SEEN, found, info, lasting_keys, load, snapshot
from harness import wait_until

CREATE = CREATE_SEEN["sized"]


def test_others_see_a_new_filter_at_commit(db, redis):
    db.run(f"BEGIN; {CREATE}")
    load(db, 1, 100)
    assert db.value("SELECT bf_claim('seen', 'claimed')")
    assert not lasting_keys(redis)
    db.run("COMMIT")
    assert found(db.another(), 1, 200) == 100
    assert db.another().value("SELECT bf_exists('seen', 'claimed')")
    assert len(lasting_keys(redis)) == len(data_keys(redis.client)) == info(db)["blocks"] + 1


@pytest.mark.parametrize("statements", [
    f"BEGIN; {CREATE}; ROLLBACK",
    f"BEGIN; SAVEPOINT s; {CREATE}; ROLLBACK TO s; COMMIT",
    f"BEGIN; {CREATE}; TRUNCATE seen; SELECT bf_drop('seen'); COMMIT",
    f"{CREATE}; COMMIT; INSERT INTO seen VALUES ('a'); TRUNCATE seen; SELECT bf_drop('seen')"])
def test_undone_create_leaves_no_keys_for_good(db, redis, statements):
    db.run(statements)
    assert not lasting_keys(redis)
    db.run(CREATE)


def test_create_that_fails_to_serialize_frees_its_key(db, redis):
    db.run("CREATE TABLE pages (url text)")
    rival = db.another()
    for session in (db, rival):
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE pages;"
                    " INSERT INTO pages VALUES ('a')")
    db.run(CREATE)
    rival.run("COMMIT")
    assert db.error("COMMIT").pgcode == "40001"
    assert not lasting_keys(redis)
    db.run(CREATE)


def test_keys_of_a_crashed_create_expire(db, postgres, redis):
    db.run(f"CHECKPOINT; BEGIN; SET bloomredis.draft_lease = '2s'; {CREATE}")
    assert redis.client.dbsize() > 0
    postgres.kill()
    postgres.start()
    wait_until(lambda: not redis.client.keys(), "the lease to end")
    db.another().run(CREATE)


def test_draft_idle_past_its_lease_is_not_published(db, redis):
    db.run(f"SET bloomredis.draft_lease = '1s'; BEGIN; {CREATE}")
    wait_until(lambda: not redis.client.keys(), "the lease to end")
    assert "draft_lease" in refused(db, "55000", "COMMIT")
    assert db.value("SELECT to_regclass('seen')") is None


def test_draft_in_use_outlives_its_lease(db):
    db.run(f"SET bloomredis.draft_lease = '2s'; BEGIN; {CREATE}")
    for n in range(1, 26):
        load(db, n, n)
        time.sleep(0.1)
    db.run("COMMIT")
    assert found(db, 1, 50) == 25


def test_drop_takes_effect_at_commit(db, redis):
    db.run(CREATE)
    load(db, 1, 100)
    before = snapshot(redis)
    db.run("BEGIN; SELECT bf_drop('seen'); ROLLBACK")
    db.run("BEGIN; SAVEPOINT s; SELECT bf_drop('seen'); ROLLBACK TO s; COMMIT")
    assert snapshot(redis) == before and lasting_keys(redis) == set(before)
    db.run("SELECT bf_drop('seen')")
    assert redis.client.keys() == []


def test_drop_and_create_resize_in_one_transaction(db, redis):
    db.run(CREATE)
    load(db, 1, 100)
    resize = "BEGIN; SELECT bf_drop('seen'); SELECT bf_create('seen', 500, 1e-9, key => 'seen')"
    for end, capacity, kept in [("ROLLBACK", 100000, 100), ("COMMIT", 500, 10)]:
        db.run(resize)
        load(db, 1, 10)
        db.run(end)
        assert (info(db)["capacity"], found(db, 1, 100)) == (capacity, kept)
        assert len(lasting_keys(redis)) == info(db)["blocks"] + 1


def test_drop_foreign_table_leaves_the_keys_to_be_attached(db):
    db.run(CREATE)
    load(db, 1, 100)
    db.run("DROP FOREIGN TABLE seen")
    assert "bf_attach" in refused(db, "42710", CREATE)
    db.run("BEGIN; SELECT bf_attach('seen', 'seen'); ROLLBACK; SELECT bf_attach('seen', 'seen')")
    assert found(db, 1, 200) == 100


def test_other_data_at_the_key_is_left_alone(db, redis):
    redis.client.set("text", "precious")
    redis.client.rpush("list", "precious")
    for key in ("text", "list"):
        refused(db, "42710", "SELECT bf_create('seen', 100, key => %s)", key)
        refused(db, "42809", "SELECT bf_attach('seen', %s)", key)
    assert "database number" in refused(db, "42704", "SELECT bf_attach('seen', 'nothing')")
    assert redis.client.dbsize() == 2 and redis.client.get("text") == b"precious"


def test_of_two_databases_creating_one_key_the_first_to_commit_wins(db, redis, new_database):
    rival = new_database()
    for session, first in ((db, 1), (rival, 11)):
        session.run(f"BEGIN; {CREATE}")
        load(session, first, first + 9)
    db.run("COMMIT")
    refused(rival, "42710", "COMMIT")
    assert (found(db, 1, 10), found(db, 11, 20)) == (10, 0)


def test_databases_share_a_filter_only_on_purpose(db, new_database):
    other = new_database()
    for session in (db, other):
        session.run("SELECT bf_create('seen', 100, 1e-9)")
    load(db, 1, 100)
    assert found(other, 1, 100) == 0

    other.run("SELECT bf_drop('seen'); SELECT bf_attach('seen', %s)", info(db)["key"])
    load(other, 101, 2000)
    assert found(db, 1, 3000) == found(other, 1, 3000) == 2000
    assert info(db) == info(other)
    other.run("TRUNCATE seen")
    load(db, 1, 10)
    assert found(db, 1, 3000) == found(other, 1, 3000) == 10
    other.run("SELECT bf_drop('seen')")
    refused(db, "55000", "SELECT bf_exists('seen', 'a')")


@pytest.mark.parametrize("copy_cost", [0, 1000])
def test_reader_in_another_database_during_rebuilds(db, new_database, copy_cost):
    db.run(CREATE)
    load(db, 1, 300)
    reader = new_database()
    reader.run("SELECT bf_attach('seen', 'seen'); SET bloomredis.copy_cost = %s", copy_cost)
    rebuilds = db.start("""DO $$ BEGIN FOR i IN 1..40 LOOP
        TRUNCATE seen;
        INSERT INTO seen SELECT 'https://example.org/' || n FROM generate_series(1, 300) n;
        COMMIT;
    END LOOP; END $$""")
    answers = {found(reader, 1, 600)}
    while not rebuilds.done():
        answers.add(found(reader, 1, 600))
    rebuilds.result()
    assert answers == {300}


@pytest.mark.parametrize("name", ["a b\r\nFLUSHALL\r\n", "%s%n", "{tag}", "it's \"é\"\\"])
def test_names_and_keys_are_data(db, redis, name):
    redis.client.set("bystander", 1)
    table = db.value("SELECT bf_create(quote_ident(%s), 100)", name)
    assert db.value("SELECT bf_insert(%s::regclass, %s)", table, name)
    assert db.value("SELECT bf_exists(%s::regclass, %s)", table, name)
    assert redis.client.exists(f"bf:{db.database}:public.{name}")
    db.run("SELECT bf_drop(%s)", table)
    assert redis.client.keys() == [b"bystander"]


def test_parameters_out_of_range(db, redis):
    for arguments in ["100, 0", "100, 1", "100, 2", "100, -1", "100, 'NaN'", "100, 1e-300", "0",
                      "-5", "1e18", "'Infinity'", "'NaN'", "0.001, 1000000"]:
        assert " to " in refused(db, "22023", f"SELECT bf_create('seen', {arguments})"), arguments
    for arguments in ["NULL", "100, key => ''", "100, on_error => 'ignore'"]:
        refused(db, "22023", f"SELECT bf_create('seen', {arguments})")
    assert redis.client.keys() == []


@pytest.mark.parametrize("arguments", ["1, 0.5", "1, 1e-12", "2000, 0.5, growth => false", "99.5"])
def test_parameters_at_the_edges(db, arguments):
    db.run(f"SELECT bf_create('seen', {arguments})")
    load(db, 1, 2000)
    assert found(db, 1, 2000) == 2000


def test_no_room_is_refused_before_allocating(db, redis):
    redis.client.config_set("maxmemory", "32mb")
    for policy in ("noeviction", "allkeys-lru"):
        redis.client.config_set("maxmemory-policy", policy)
        refused(db, "53000", "SELECT bf_create('seen', 1e8)")
    redis.client.config_set("maxmemory", 0)
    refused(db, "53000", "SELECT bf_create('seen', 1e12, 1e-12)")
    assert "setrange" not in redis.calls()


def test_a_billion_values_pass_512_mb(db, redis):
    db.run("SELECT bf_create('seen', 1e9, 0.1, growth => false, key => 'seen')")
    assert info(db)["bytes"] * 8 > 2**32
    load(db, 1, 50000)
    assert found(db, 1, 60000) == 50000
    assert info(db)["estimated_count"] == pytest.approx(50000, rel=0.02)

    # About 20 values fall in each block, so the last ones are reached only if offsets are wide.
    last = sorted(data_keys(redis.client, "seen:*"), key=lambda key: int(key.split(b":")[-1]))[-20:]
    assert sum(redis.client.bitcount(key) > 0 for key in last) >= 19


def test_bf_filters_lists_filters_without_redis(db, redis):
    db.run(f"{CREATE}; SELECT bf_create_keyed('keyed', 'k', 1e3, on_error => 'pass')")
    redis.stop()
    assert db.rows("SELECT filter::text, server, layout, key, capacity, error_rate, on_error"
                   " FROM bf_filters ORDER BY 1") == [
        ("bf_default", "bf_server", "classic", "bloomfilter", None, 1e-6, "raise"),
        ("keyed", "bf_server", "keyed", "k", 1000, 0.01, "pass"),
        ("seen", "bf_server", "sized", "seen", 100000, 1e-9, "raise")]
