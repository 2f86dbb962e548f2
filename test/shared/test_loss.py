"""A sized filter that has lost keys says so on every path, and TRUNCATE and a load repair it."""

import pytest

from checks import data_keys, refused
from filters import found, info, lasting_keys, load, series, snapshot
from harness import Fault, wait_until

# Enough values to reach every block.
VALUES = series(1, 300)
ARRAY = f"ARRAY({VALUES})"

PATHS = [
    f"SET LOCAL bloomredis.cache_size = 0; SELECT bf_exists('seen', v) FROM ({VALUES}) s",
    f"SET LOCAL bloomredis.copy_cost = 0; SELECT bf_exists('seen', v) FROM ({VALUES}) s",
    f"SELECT bf_insert('seen', v) FROM ({VALUES}) s",
    f"SELECT bf_claim('seen', v) FROM ({VALUES}) s",
    f"SELECT bf_exists_many('seen', {ARRAY})",
    f"SELECT bf_insert_many('seen', {ARRAY})",
    f"SELECT bf_claim_many('seen', {ARRAY})",
    f"INSERT INTO seen {VALUES}",
    f"INSERT INTO seen {series(1, 100_000)}",
    "COPY seen FROM PROGRAM 'seq 300'",
    "COPY deduplicated FROM PROGRAM 'seq 300'",
    f"INSERT INTO deduplicated {VALUES}",
    f"INSERT INTO tracked {VALUES}",
    "SELECT bf_info('seen')",
]


def blocks(redis):
    return sorted(redis.client.keys("seen:????????????????:[0-9]*"))


def evict(redis):
    redis.client.config_set("maxmemory-policy", "allkeys-random")
    redis.client.config_set("maxmemory", 1)
    wait_until(lambda: redis.client.dbsize() == 0, "eviction")
    redis.client.config_set("maxmemory", 0)


LOSSES = {
    "flush": lambda redis: redis.client.flushall(),
    "restart": lambda redis: redis.restart(),
    "eviction": evict,
    "one block": lambda redis: redis.client.delete(blocks(redis)[0]),
    "short block": lambda redis: redis.client.set(blocks(redis)[0], b"\0"),
    "definition": lambda redis: redis.client.delete("seen"),
    "short definition": lambda redis: redis.client.set("seen", redis.client.get("seen")[:40]),
}


@pytest.fixture(autouse=True)
def seen(db):
    db.run("""SELECT bf_create('seen', 200000, 1e-6, key => 'seen');
              CREATE TABLE deduplicated (v text);
              CREATE TRIGGER dedup BEFORE INSERT ON deduplicated
              FOR EACH ROW EXECUTE FUNCTION bf_dedup('seen', 'v');
              CREATE TABLE tracked (v text);
              CREATE TRIGGER track AFTER INSERT ON tracked
              FOR EACH ROW EXECUTE FUNCTION bf_track('seen', 'v')""")
    load(db, 1, 100)
    assert found(db, 1, 300) == 100 and info(db)["blocks"] > 1


@pytest.mark.parametrize("loss", LOSSES)
def test_every_path_is_loud_until_a_rebuild(db, redis, loss):
    LOSSES[loss](redis)
    sizes = {key: len(value) for key, value in snapshot(redis).items()}
    for path in PATHS:
        with db.another() as newcomer:
            for session in (db, newcomer):
                message = refused(session, "55000", path)
                assert '"seen"' in message and "TRUNCATE public.seen" in message, path
    assert {key: len(value) for key, value in snapshot(redis).items()} == sizes
    assert db.rows("TABLE deduplicated UNION ALL TABLE tracked") == []

    db.another().run(f"BEGIN; TRUNCATE seen; INSERT INTO seen {series(1, 10)}; COMMIT")
    assert found(db, 1, 300) == 10
    assert len(lasting_keys(redis)) == info(db)["blocks"] + 1
    for path in PATHS:
        db.run(path)


def test_loss_in_a_grown_layer(db, redis):
    first_layer = set(blocks(redis))
    load(db, 1, 300_000)
    redis.client.delete(min(set(blocks(redis)) - first_layer))
    refused(db, "55000", f"SELECT bf_exists_many('seen', ARRAY({series(-300, -1)}))")


def test_loss_before_the_commit_aborts_it(db, redis):
    db.run("BEGIN; INSERT INTO deduplicated VALUES ('a')")
    redis.client.flushall()
    refused(db, "55000", "COMMIT")
    assert db.rows("TABLE deduplicated") == [] and data_keys(redis.client) == []


@pytest.mark.parametrize("loss", ["flush", "one block", "definition"])
def test_lost_filter_can_be_dropped(db, redis, loss):
    LOSSES[loss](redis)
    db.run("SELECT bf_drop('seen')")
    assert not lasting_keys(redis)


def test_truncate_cut_off_after_its_commit_is_loud(db, redis, proxy):
    """Otherwise the old marks would drop the rows that are loaded next."""
    db.run("BEGIN; TRUNCATE seen")
    for _ in range(5):
        proxy.inject(Fault("cut", b"\r\nPERSIST\r\n", side="request"))
    db.run("COMMIT")
    assert "TRUNCATE it" in "".join(db.notices())
    proxy.heal()
    refused(db, "55000", f"INSERT INTO deduplicated {VALUES}")
    db.run("TRUNCATE seen")
    assert db.run(f"INSERT INTO deduplicated {VALUES}") == 300
