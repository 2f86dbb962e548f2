"""An owned filter's copy in Redis: keeping it current, repairing it, and who may write it."""

import contextlib
import re
import struct

import pytest
from redis import ResponseError

from checks import counting, refused
from deployments import create_mapping, create_server, least_acl
from filters import lasting_keys, snapshot
from harness import Cluster, Sentinels, wait_until
from harness.cluster import command
from owned import create, insert, members, numbers
from publishing import (WORKERS, audit_often, block_keys, published, status, wait_for_copy,
                        wait_for_state, wait_until_idle)
from sized_reader import SizedReader

KEY = "key => 'bf:seen'"
WRITES = ("SELECT bf_insert('{}', 'x')", "SELECT bf_claim('{}', 'x')",
          "INSERT INTO {} VALUES ('x')", "TRUNCATE {}", "SELECT bf_drop('{}')",
          "SELECT bf_merge('{}', 'own')", "SELECT bf_import('{}', part) FROM bf_export('own') part")


def test_commits_are_published_with_no_round_trip_by_the_client(db, redis):
    with counting(db) as change:
        create(db, 200, KEY)
        wait_for_copy(redis.client, set())
        insert(db, 1, 100)
        db.run("BEGIN; SELECT bf_insert('seen', '120'); ROLLBACK")
        wait_for_copy(redis.client, numbers(1, 100))
        insert(db, 101, 900)
        wait_for_copy(redis.client, numbers(1, 900))
        assert len(SizedReader(redis.client, "bf:seen").layers) > 1
        assert status(db)["state"] == "ok"
    assert change["round_trips"] == 0
    assert lasting_keys(redis) == set(redis.client.keys())


def test_a_filter_is_published_only_on_request(db, redis):
    create(db, 1000)
    insert(db, 1, 10)
    row = status(db)
    assert (row["state"], row["publish_lag"]) == ("ok", None)
    assert redis.client.keys() == []

    db.run("SELECT bf_publish('seen')")
    key = db.value("SELECT key FROM bf_info('seen')")
    insert(db, 11, 20)
    wait_for_copy(redis.client, numbers(1, 20), key)

    db.run("BEGIN; SELECT bf_unpublish('seen'); ROLLBACK")
    insert(db, 21, 30)
    wait_for_copy(redis.client, numbers(1, 30), key)

    db.run("SELECT bf_unpublish('seen'), bf_unpublish('seen')")
    wait_until(lambda: redis.client.keys() == [], "the copy to go")
    assert insert(db, 1, 40) == 10
    wait_until_idle(db)
    assert redis.client.keys() == [] and status(db)["state"] == "ok"


def test_naming_a_server_publishes_a_filter(db, redis):
    create(db, 1000, "server => 'bf_server'")
    insert(db, 1, 10)
    wait_for_copy(redis.client, numbers(1, 10), db.value("SELECT key FROM bf_info('seen')"))


def test_only_the_pages_that_changed_are_sent(db, redis):
    create(db, 1e6, KEY)
    insert(db, 1, 100)
    db.run("SELECT bf_publish('seen')")
    before = redis.client.info()["total_net_input_bytes"]
    insert(db, 101, 120)
    db.run("SELECT bf_publish('seen')")
    assert redis.client.info()["total_net_input_bytes"] - before < 200_000
    assert published(redis.client, 200) == numbers(1, 120)


def test_truncate_and_drop_are_followed(db, redis):
    create(db, 1000, KEY)
    insert(db, 1, 100)
    db.run("SELECT bf_publish('seen')")
    old_blocks = block_keys(redis.client)
    db.run("BEGIN; TRUNCATE seen; SELECT bf_insert('seen', '200'); ROLLBACK")
    db.run("BEGIN; SELECT bf_drop('seen'); ROLLBACK")
    db.run("SELECT bf_publish('seen')")
    assert published(redis.client, 200) == numbers(1, 100)

    db.run("BEGIN; TRUNCATE seen; SELECT bf_insert('seen', '200'); COMMIT")
    wait_for_copy(redis.client, {200})
    wait_until(lambda: not redis.client.exists(*old_blocks), "the old blocks to go")
    db.run("SELECT bf_drop('seen'); SELECT bf_create_owned('seen', 1000, key => 'bf:seen')")
    db.run("SELECT bf_insert('seen', '7')")
    db.run("SELECT bf_publish('seen')")
    assert published(redis.client, 200) == {7}
    with db.another() as fresh:
        fresh.run("SELECT bf_exists('seen', ''); DROP FOREIGN TABLE seen")
    wait_until(lambda: not redis.client.keys(), "every key to go")


def test_a_ttl_is_followed(db, redis):
    audit_often(db)
    create(db, 1000, f"{KEY}, ttl => '1 hour'")
    insert(db, 1, 50)
    wait_for_copy(redis.client, numbers(1, 50))
    assert all(3600 <= redis.client.ttl(key) <= 4502 for key in block_keys(redis.client))

    create(db, 1000, "key => 'bf:brief', ttl => '400 ms'", "brief")
    insert(db, 1, 50, "brief")
    db.run("SELECT bf_publish('brief')")
    wait_until(lambda: not block_keys(redis.client, "bf:brief"), "the slice to expire")
    db.run("SELECT bf_publish('brief')")
    assert published(redis.client, 50, "bf:brief") == set()
    wait_until(lambda: db.column("SELECT kind FROM brief_storage") == ["h"], "its rows to go too")


def clear_cells(client):
    key = block_keys(client)[0]
    client.setrange(key, 0, bytes(client.strlen(key) - 12))


def add_layer(client):
    """What a writer that knows nothing of published copies does, on finding every block sealed."""
    client.set("bf:seen:00000000000000b1:0", b"\xff" * 64 + bytes(12))
    client.set("bf:seen", client.get("bf:seen").replace(
        b"end\n", b"layer 00000000000000b1 0 1 1 1 9 4 100\nend\n"))


DAMAGE = {
    "another writer's layer": add_layer,
    "flush": lambda client: client.flushall(),
    "lost block": lambda client: client.delete(block_keys(client)[0]),
    "short block": lambda client: client.set(block_keys(client)[0], "x"),
    "cleared cells": clear_cells,
    "set cells": lambda client: client.setrange(block_keys(client)[0], 0, b"\xff" * 4096),
    "lost definition": lambda client: client.delete("bf:seen"),
    "damaged definition": lambda client: client.set("bf:seen", b"\0junk"),
    "damaged owner": lambda client: client.set("bf:seen:owner", "junk"),
    "other types": lambda client: [client.pipeline().delete(key).sadd(key, 1).execute()
                                   for key in client.keys()],
}


def test_damage_is_repaired_with_no_commit(db, redis):
    def contents():
        keys = sorted(set(redis.client.keys()) - {b"bf:seen:owner"})
        return keys, redis.client.mget(keys or ["none"])

    audit_often(db)
    create(db, 1000, KEY)
    insert(db, 1, 300)
    db.run("SELECT bf_publish('seen')")
    right = contents()
    for name, damage in DAMAGE.items():
        damage(redis.client)
        assert members(db, 400) == numbers(1, 300)
        wait_until(lambda: contents() == right and b"." in redis.client.get("bf:seen:owner"),
                   f"repair of: {name}")
    assert status(db)["state"] == "ok"


def test_an_old_snapshot_is_repaired_and_is_no_contention(db, redis):
    audit_often(db)
    create(db, 1000, KEY)
    insert(db, 1, 100)
    db.run("SELECT bf_publish('seen')")
    redis.client.save()
    insert(db, 101, 200)
    db.run("SELECT bf_publish('seen')")
    redis.restart()
    wait_for_copy(redis.client, numbers(1, 200))

    db.run("TRUNCATE seen; SELECT bf_insert('seen', '5')")
    db.run("SELECT bf_publish('seen')")
    keys = set(redis.client.keys())
    redis.restart()
    wait_for_copy(redis.client, {5})
    wait_until(lambda: set(redis.client.keys()) == keys, "the old blocks to go")
    wait_for_state(db, "ok")


def test_an_outage_stops_no_load_and_is_made_good(db, redis):
    create(db, 1000, KEY)
    redis.stop()
    assert insert(db, 1, 100) == 100
    wait_for_state(db, "lagging")

    # The first attempt may have been cut off by the stop itself.
    wait_until(lambda: "could not connect" in status(db)["detail"], "the next attempt")
    found = wait_for_state(db, "lagging")
    assert "connect" in found["detail"] and found["remedy"] and found["publish_lag"] > "00:00:00"
    refused(db, "08001", "SELECT bf_publish('seen')")
    assert insert(db, 1, 150) == 50
    redis.start()
    wait_for_copy(redis.client, numbers(1, 150))
    assert wait_for_state(db, "ok")["publish_lag"] == "00:00:00"
    assert db.notices() == []


def test_a_full_redis_is_not_filled_further(db, redis):
    redis.client.config_set("maxmemory", "5mb")
    create(db, 2e6, KEY)
    insert(db, 1, 10)
    assert "MB" in wait_for_state(db, "lagging")["detail"]
    assert len(block_keys(redis.client)) <= 1
    redis.client.config_set("maxmemory", "0")
    wait_for_copy(redis.client, numbers(1, 10))


def test_a_full_redis_does_not_keep_truncated_values(db, redis):
    create(db, 1e6, KEY)
    insert(db, 1, 10)
    db.run("SELECT bf_publish('seen')")
    # Room for the publisher's working space, but not for a second generation of 6 MB as well.
    redis.client.config_set("maxmemory", redis.client.info()["used_memory"] + 6_000_000)
    db.run("TRUNCATE seen; SELECT bf_insert('seen', '20')")
    wait_for_copy(redis.client, {20})


def test_the_copy_is_marked_as_the_format_says(db, redis):
    create(db, 1000, KEY)
    insert(db, 1, 10)
    db.run("SELECT bf_publish('seen')")
    reader = SizedReader(redis.client, "bf:seen")
    assert all(layer.limit >= 2**31 for layer in reader.layers)
    for block in sum(reader.blocks.values(), []):
        fill, _, sealed = struct.unpack(">3I", block[-12:])
        assert (fill, sealed) == (int.from_bytes(block[:-12]).bit_count(), 1)
    token = db.value("SELECT options ->> 'publisher' FROM bf_filters WHERE key = 'bf:seen'")
    owner = redis.client.get("bf:seen:owner").decode()
    assert re.fullmatch(rf"{token} [0-9a-f]{{16}} \d+\n", owner)


def test_a_reader_whose_copy_is_gone_is_sent_to_its_owner(db, new_database):
    create(db, 1000, KEY)
    db.run("SELECT bf_publish('seen')")
    other = new_database()
    other.run("SELECT bf_attach('seen', 'bf:seen')")
    db.run("SELECT bf_publish('seen', 'bf:moved')")
    assert "bf_publish there" in wait_for_state(other, "lost")["remedy"]


@pytest.mark.parametrize("on_error", ["raise", "pass"])
def test_a_reader_cannot_take_the_key_of_a_missing_copy(db, new_database, redis, on_error):
    create(db, 1000, KEY)
    insert(db, 1, 100)
    db.run("SELECT bf_publish('seen')")
    other = new_database()
    other.run("SELECT bf_attach('seen', 'bf:seen', on_error => %s)", on_error)
    other.run("SELECT bf_create('own', 1000, 1e-9)")

    # Unlike a flush, moving the copy away is not repaired behind the test's back.
    db.run("SELECT bf_publish('seen', 'bf:moved')")
    wait_until(lambda: not redis.client.keys("*bf:seen*"), "the copy to go")
    for write in WRITES:
        assert "read-only" in refused(other, "42501", write.format("seen"))
    assert not redis.client.keys("*bf:seen*")

    db.run("SELECT bf_publish('seen', 'bf:seen')")
    assert members(other, 200) == numbers(1, 100)
    other.run("DROP FOREIGN TABLE seen")


def test_others_read_the_copy_and_are_refused_writes(db, new_database, redis):
    create(db, 1000, KEY)
    insert(db, 1, 100)
    db.run("SELECT bf_publish('seen')")
    other = new_database()
    other.run("SELECT bf_attach('seen', 'bf:seen')")
    other.run("SELECT bf_attach('lax', 'bf:seen', on_error => 'pass')")
    other.run("SELECT bf_create('own', like => 'seen'); SELECT bf_insert('own', 'x')")

    # Like a table that was attached before bf_own, these have only Redis to tell them.
    other.run("""ALTER FOREIGN TABLE seen OPTIONS (DROP published);
                 ALTER FOREIGN TABLE lax OPTIONS (DROP published)""")
    before = snapshot(redis)
    assert members(other, 200) == numbers(1, 100)
    for name in ("seen", "lax"):
        for write in WRITES:
            with other.another() as fresh:
                assert "read-only" in refused(fresh, "42501", write.format(name))
    refused(other, "42809", "SELECT bf_own('seen')")
    assert snapshot(redis) == before

    other.run("SELECT bf_import('own', part) FROM bf_export('seen') part")
    assert other.column("SELECT bf_claim('own', n::text) FROM generate_series(100, 101) n") == [
        False, True]


def test_a_key_that_this_database_uses_is_refused_at_once(db, redis):
    create(db, 1000, KEY)
    db.run("SELECT bf_publish('seen'), bf_create('shared', 1000, key => 'bf:shared')")
    for name in ("seen", "shared"):
        assert f"public.{name} has it" in refused(
            db, "42710", "SELECT bf_create_owned('late', 1000, key => %s)", f"bf:{name}")

    # Neither a reader nor a filter on another server stands in the way.
    create_server(db, url=redis.url)
    db.run("""SELECT bf_attach('reader', 'bf:seen');
              SELECT bf_attach('elsewhere', 'bf:seen', server => 's');
              ALTER FOREIGN TABLE elsewhere OPTIONS (DROP published);
              SELECT bf_drop('seen')""")
    create(db, 1000, KEY)
    insert(db, 1, 10)
    db.run("SELECT bf_publish('seen')")
    assert members(db, 20, "reader") == numbers(1, 10)


def test_a_key_that_holds_other_data_is_left_alone(db, new_database, redis):
    new_database().run("SELECT bf_insert(bf_create('shared', 1000, key => 'bf:seen'), 'x')")
    redis.client.set("note", "mine")
    before = snapshot(redis)
    create(db, 1000, KEY)
    insert(db, 1, 10)
    assert "shared filter" in wait_for_state(db, "displaced")["detail"]
    for key in (None, "bf:seen", "note"):
        refused(db, "42710", "SELECT bf_publish('seen', %s)", key)
    assert snapshot(redis) == before
    db.run("SELECT bf_publish('seen', 'bf:free')")
    assert published(redis.client, 20, "bf:free") == numbers(1, 10)
    assert status(db)["redis_key"] == "bf:free"
    db.run("SELECT bf_drop('seen')")
    wait_until(lambda: snapshot(redis) == before, "only its own keys to go")


@pytest.mark.parametrize("way_out", ["bf_publish('seen', 'bf:free')", "bf_drop('seen')"])
def test_a_shared_filter_is_left_alone_although_the_owner_key_remains(db, redis, way_out):
    create(db, 1000, KEY)
    db.run("SELECT bf_publish('seen')")
    wait_until_idle(db)
    redis.client.delete("bf:seen")
    db.run(f"SELECT bf_create('shared', 1000, {KEY})")
    insert(db, 11, 20, "shared")
    insert(db, 1, 10)
    assert "shared filter" in refused(db, "42710", "SELECT bf_publish('seen')")
    db.run(f"SELECT {way_out}")
    wait_until(lambda: not redis.client.exists("bf:seen:owner"), "the claim to go")
    assert members(db, 30, "shared") == numbers(11, 20)


def test_a_flush_does_not_hand_the_key_to_a_displaced_filter(db, new_database, redis):
    """The displaced one tries far more often than the idle one is audited."""
    staging = new_database()
    for database in (db, staging):
        database.run(f"ALTER DATABASE {database.database} SET bloomredis.audit_interval = 0")
    create(db, 1000, KEY)
    insert(db, 1, 10)
    db.run("SET bloomredis.audit_interval = 0")
    db.run("SELECT bf_publish('seen')")
    wait_until_idle(db)
    create(staging, 1000, KEY)
    insert(staging, 11, 20)
    wait_for_state(staging, "displaced")
    redis.client.flushall()
    wait_until(lambda: "may come back" in (status(staging)["detail"] or ""), "another try")
    assert redis.client.keys() == []
    db.run("SELECT bf_publish('seen')")
    assert published(redis.client, 30) == numbers(1, 10)


def test_emptying_a_filter_during_a_pass_is_no_failure(db, postgres, redis):
    create(db, 1000, KEY)
    db.run("SELECT bf_publish('seen')")
    wait_until_idle(db)
    logged = len(postgres.log())
    redis.pause()
    insert(db, 1, 10)
    wait_until(lambda: db.rows(f"{WORKERS} AND query = 'publishing' AND state = 'active'"
                               " AND wait_event_type = 'Extension'"), "a pass")
    db.run("TRUNCATE seen; INSERT INTO seen VALUES ('20')")
    redis.resume()
    wait_for_copy(redis.client, {20})
    assert "changed too much" not in postgres.log()[logged:]


def test_bf_publish_and_bf_export_have_the_values_of_every_visible_row(db, redis):
    """Setting a bulk load's bits takes a while, and its rows are visible by then."""
    bulk = 150000
    create(db, 4 * bulk, KEY)
    db.run("CREATE TABLE progress (n int); INSERT INTO progress VALUES (0)")
    db.run("SELECT bf_attach('copy', 'bf:seen') FROM bf_publish('seen')")
    db.run("""CREATE PROCEDURE await(wanted int) LANGUAGE plpgsql AS $$BEGIN
              WHILE (TABLE progress) < wanted LOOP PERFORM pg_sleep(0.001); END LOOP; END$$""")
    writer = db.another()
    for last, follow in [(bulk, "SELECT bf_publish('seen')"),
                         (2 * bulk, "CREATE TABLE parts AS SELECT * FROM bf_export('seen') part")]:
        writer.run(f"BEGIN; UPDATE progress SET n = {last}")
        insert(writer, last - bulk + 1, last)
        commit = writer.start("COMMIT")
        db.run(f"CALL await({last}); {follow}")
        if last > bulk:
            db.run(f"DROP FOREIGN TABLE copy; SELECT bf_create('copy', {4 * bulk}, 1e-9)")
            db.run("SELECT bf_import('copy', part) FROM parts")
        assert db.value("SELECT bool_and(bf_exists('copy', n::text))"
                        f" FROM generate_series({last} - 99, {last}) n")
        commit.result(30)


def test_the_key_of_a_dropped_database_is_free(db, postgres, redis):
    with postgres.connect() as admin:
        admin.run("CREATE DATABASE former")
        admin.run("ALTER DATABASE former SET bloomredis.url = %s", redis.url)
        with postgres.connect("former") as former:
            former.run("CREATE EXTENSION bloomredis")
            create(former, 1000, KEY)
            insert(former, 1, 10)
            former.run("SELECT bf_publish('seen')")
        create(db, 1000, KEY)
        insert(db, 11, 20)
        assert "Another owned filter" in wait_for_state(db, "displaced")["detail"]
        admin.run("DROP DATABASE former")
    wait_for_copy(redis.client, numbers(11, 20))
    wait_for_state(db, "ok")


def test_moving_to_another_key_is_transactional(db, redis):
    create(db, 1000, KEY)
    insert(db, 1, 10)
    db.run("BEGIN; SELECT bf_publish('seen', 'bf:new'); ROLLBACK")
    wait_until(lambda: not redis.client.keys("bf:new*"), "the new key to go")
    wait_for_copy(redis.client, numbers(1, 10))

    key = "bf:é {it's}\n*"
    db.run("SELECT bf_publish('seen', %s)", key)
    assert published(redis.client, 20, key) == numbers(1, 10)
    insert(db, 11, 20)
    wait_for_copy(redis.client, numbers(1, 20), key)
    wait_until(lambda: not redis.client.keys("bf:seen*"), "the old key to go")


def test_bf_publish_refuses_what_it_cannot_do(db):
    create(db, 1000, KEY)
    db.run("CREATE ROLE publishing_guest; CREATE TABLE plain ()")
    refused(db, "42809", "SELECT bf_publish('bf_default')")
    refused(db, "42809", "SELECT bf_publish('plain')")
    refused(db, "22004", "SELECT bf_publish(NULL)")
    refused(db, "22023", "SELECT bf_publish('seen', '')")
    refused(db, "22023", "SELECT bf_publish('seen', repeat('k', 1025))")
    refused(db, "25001", "TRUNCATE seen; SELECT bf_publish('seen')")
    db.run("SET ROLE publishing_guest")
    refused(db, "42501", "SELECT bf_publish('seen')")
    refused(db, "42501", "SELECT bf_own('bf_default')")
    db.run("RESET ROLE; GRANT INSERT ON seen TO publishing_guest; SET ROLE publishing_guest")
    db.run("SELECT bf_publish('seen')")
    refused(db, "42501", "SELECT bf_publish('seen', 'bf:mine')")


@pytest.mark.parametrize("shape", ["", ", ttl => '1 hour'", ", growth => false"])
def test_bf_own_keeps_the_contents_and_the_key(db, new_database, redis, shape):
    capacity = 1000 if "growth" in shape else 100
    db.run(f"SELECT bf_create('seen', {capacity}, 1e-9, {KEY}{shape})")
    insert(db, 1, 600)
    other = new_database()
    other.run("SELECT bf_attach('seen', 'bf:seen')")
    old_blocks = block_keys(redis.client)
    db.run("BEGIN; SELECT bf_own('seen'); ROLLBACK")
    assert insert(other, 601, 610) == 10

    db.run("SELECT bf_own('seen'); SELECT bf_own('seen')")
    assert insert(db, 1, 700) == 90
    wait_for_copy(redis.client, numbers(1, 700))
    assert members(other, 800) == members(db, 800) == numbers(1, 700)
    refused(other, "42501", "SELECT bf_insert('seen', 'x')")
    wait_until(lambda: not redis.client.exists(*old_blocks), "the shared blocks to go")
    assert (status(db)["kind"], status(db)["state"]) == ("owned", "ok")


def attach_before_bf_own(db, reader):
    db.run(f"SELECT bf_create('seen', 1000, 1e-9, {KEY})")
    insert(db, 1, 10)
    reader.run("SELECT bf_attach('seen', 'bf:seen')")
    db.run("SELECT bf_own('seen')")
    db.run("SELECT bf_publish('seen')")


def test_a_reader_from_before_bf_own_is_told_how_to_become_read_only(db, new_database, redis):
    early = new_database()
    attach_before_bf_own(db, early)
    found = status(early)
    assert found["state"] == "degraded"
    early.run(found["remedy"])
    assert status(early)["state"] == "ok" and members(early, 20) == numbers(1, 10)
    redis.client.flushall()
    assert "read-only" in refused(early, "42501", "TRUNCATE seen")


def test_a_reader_that_takes_the_key_misleads_no_other(db, new_database, redis):
    early, late = new_database(), new_database()
    attach_before_bf_own(db, early)
    late.run("SELECT bf_attach('seen', 'bf:seen')")
    assert members(late, 30) == numbers(1, 10)
    wait_until_idle(db)
    redis.client.flushall()
    early.run("TRUNCATE seen; INSERT INTO seen VALUES ('20')")

    assert insert(db, 1, 11) == 1
    assert "bf_drop" in wait_for_state(db, "displaced")["remedy"]
    for _ in range(2):
        assert "shared filter" in refused(late, "55000", "SELECT bf_exists('seen', '20')")
    assert status(late)["state"] == "lost"

    early.run("SELECT bf_drop('seen')")
    wait_for_state(db, "ok")
    assert members(late, 30) == numbers(1, 11)


def test_bf_own_keeps_a_table_guarded(db, redis):
    db.run("""CREATE TABLE pages AS SELECT generate_series(1, 10) n;
        SELECT bf_dedup_table('pages', 'n', 1000, 1e-9, name => 'seen', key => 'bf:seen',
                              on_error => 'pass')""")
    writer = db.another()
    assert writer.run("INSERT INTO pages SELECT generate_series(1, 20)") == 10
    db.run("SELECT bf_own('seen')")
    redis.stop()
    assert writer.run("INSERT INTO pages SELECT generate_series(1, 30)") == 10
    assert (status(db)["relation"], status(db)["rows_skipped"]) == ("pages", 30)


def test_bf_own_refuses_what_would_lose_values(db, redis):
    db.run("SELECT bf_create('counts', 1000, counting => true), bf_create('seen', 1000)")
    refused(db, "42809", "SELECT bf_own('counts')")
    refused(db, "42809", "SELECT bf_own('bf_default')")
    refused(db, "25001", "SELECT bf_insert('seen', 'x'); SELECT bf_own('seen')")
    assert db.error("INSERT INTO seen SELECT 'x' FROM bf_own('seen')").pgcode == "55006"
    db.run("SELECT bf_create('fresh', 1000, key => 'bf:fresh'); SELECT bf_insert('fresh', '1');"
           " SELECT bf_own('fresh'); SELECT bf_insert('fresh', '2')")
    wait_for_copy(redis.client, {1, 2}, "bf:fresh")
    redis.client.flushall()
    refused(db, "55000", "SELECT bf_own('seen')")
    assert status(db)["kind"] == "shared"


def test_sentinel_failover(db):
    with Sentinels() as watched:
        audit_often(db)
        create_server(db, url=watched.url)
        create(db, 1000, f"{KEY}, server => 's'")
        insert(db, 1, 100)
        wait_for_copy(watched.primary.client, numbers(1, 100))
        watched.fail_over()
        watched.primary.client.delete(*block_keys(watched.primary.client) or ["none"])
        insert(db, 101, 200)
        wait_for_copy(watched.primary.client, numbers(1, 200))


class ClusterClient:
    """As much of a client as SizedReader needs."""

    def __init__(self, cluster):
        self.cluster = cluster

    def get(self, key):
        for node in self.cluster.nodes:
            with contextlib.suppress(ResponseError):
                return node.client.get(key)
        return None

    def mget(self, keys):
        return [self.get(key) for key in keys]


def test_cluster_resharding_and_failover_under_the_least_acl(db):
    with Cluster() as cluster:
        for node in cluster.nodes:
            command(node, *least_acl(), "+cluster|slots", "+asking")
        audit_often(db)
        create_server(db, url=cluster.url)
        create_mapping(db, username="dedup", password="secret")
        create(db, 5e5, f"{KEY}, server => 's'")
        client = ClusterClient(cluster)
        insert(db, 1, 100)
        wait_for_copy(client, numbers(1, 100))
        cluster.move("bf:seen")
        cluster.nodes[0].client.flushall()
        insert(db, 101, 200)
        wait_for_copy(client, numbers(1, 200))

        old = cluster.owner("bf:seen")
        new = cluster.add_replica(old)
        command(new, *least_acl(), "+cluster|slots", "+asking")
        db.run("ALTER SERVER s OPTIONS (SET url %s)",
               next(node.url for node in cluster.nodes if node is not old))
        db.run("SELECT bf_publish('seen')")
        old.kill()
        assert insert(db, 1, 300) == 100
        wait_for_state(db, "lagging")
        command(new, "CLUSTER", "FAILOVER", "TAKEOVER")
        cluster.nodes.remove(old)
        wait_for_state(db, "ok")
        wait_for_copy(client, numbers(1, 300))
        db.run("SELECT bf_drop('seen')")
        wait_until(lambda: not cluster.keys(), "every key to go")


def test_a_rebuild_is_followed(db, redis):
    db.run("CREATE TABLE t AS SELECT generate_series(1, 100)::text k;"
           " SELECT bf_unique('t', 'k', capacity => 200, name => 'seen')")
    db.run("SELECT bf_publish('seen', 'bf:seen')")
    assert published(redis.client, 150) == numbers(1, 100)
    db.run("DELETE FROM t WHERE k::int > 50")
    db.run("CALL bf_rebuild('seen', capacity => 5000)")
    wait_for_copy(redis.client, numbers(1, 50))
    assert wait_for_state(db, "ok")["redis_key"] == "bf:seen"
