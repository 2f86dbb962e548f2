"""The Python client and SQL, on the same filters at the same time."""

import asyncio
import contextlib
import hashlib
import random
import re
import shutil
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import ConnectionError, Redis, RedisCluster, ResponseError
from redis.asyncio import Redis as AsyncRedis
from redis.asyncio.cluster import RedisCluster as AsyncRedisCluster
from redis.backoff import NoBackoff
from redis.retry import Retry

from bloom_module import module_options
from bloomredis import (AsyncFilter, Classic, Filter, FilterBusy, FilterFull, FilterLost, Keyed,
                        ReadOnlyFilter, UnknownFormat)
from checks import at_most_by_chance, data_keys, urls
from current_scrapy import current_python
from harness import ROOT, Fault, wait_until
from harness import Redis as RedisServer
from harness.install import run_quietly
from sized_reader import SizedReader
from spider_site import PAGES, SPIDER, Site
from variants import contents, load, numbers, pass_slice, seen

CLIENT = ROOT / "clients/python"


def create(db, arguments="capacity => 1000"):
    db.run(f"SELECT bf_create('f', key => 'k', {arguments})")


def connect(nodes, **options):
    return (RedisCluster if len(nodes) > 1 else Redis).from_url(nodes[0].url, **options)


@pytest.mark.parametrize("arguments", [
    "100, 1e-9", "4000, 1e-9, growth => false", "4000, 1e-9, counting => true",
    "100, 1e-9, ttl => '4000 days'"])
def test_each_sees_what_the_other_adds(db, nodes, arguments):
    db.run(f"SELECT bf_create('f', {arguments}, key => 'é')")
    client = Filter(connect(nodes, decode_responses=True), "é")
    load(db, "f", 1, 200)
    client.add_many(urls(201, 1300))
    assert client.claim_many(urls(1291, 1310) + urls(1310, 1310)) == [False] * 10 + [True] * 10 + [
        False]
    load(db, "f", 1311, 2000)
    assert seen(db, "f", 1, 2200) == numbers(1, 2000)
    assert client.exists_many(urls(1, 2200)) == [True] * 2000 + [False] * 200


FLAT = [
    ("classic('{0}', 'é', bits => 22)", Classic(bits=22)),
    ("classic('{0}', 'é', 0, 21, seeds => '{{-5,4294967295,131}}', digest => 'sha1')",
     Classic(0, 21, seeds=[-5, 4294967295, 131], digest="sha1")),
    ("classic('{0}', 'é', 7, 20, 64)", Classic(7, 20, 64)),
    ("classic('{0}', 'é', 3, 22, seeds => '{{30,130}}', digest => 'none')",
     Classic(3, 22, seeds=[30, 130], digest="none")),
    ("keyed('{0}', 'é', 5000, 1e-7)", Keyed(5000, 1e-7)),
    ("keyed('{0}', 'é', 1, size => 3000001, hashes => 3)", Keyed(1, size=3000001, hashes=3))]


@pytest.mark.parametrize("call, layout", FLAT)
def test_a_flat_filter_is_the_same_bit_for_bit(db, redis, call, layout):
    def bitmaps(client):
        return [client.get(key).rstrip(b"\0") for key in layout.keys("é".encode())]

    texts = [hashlib.md5(b"%d" % n).hexdigest() + "é🙂" for n in range(1300)] + ["", "", "A", "A"]
    raw = [b"ff\xff\x00", b"ff\xff\x00"]
    db.run("SELECT bf_create_" + call.format("f"))
    client = Filter(redis.connect(1), "é", layout)
    assert client.claim_many(texts + raw) == (db.value("SELECT bf_claim_many('f', %s)", texts)
                                              + db.value("SELECT bf_claim_many('f', %s)", raw))
    assert bitmaps(redis.connect(1)) == bitmaps(redis.client)
    asked = texts[-30:] + [f"00{n}" for n in range(100)]
    answers = db.value("SELECT bf_exists_many('f', %s)", asked)
    assert client.exists_many(asked) == list(map(client.exists, asked)) == answers
    assert 28 <= sum(answers) <= 30


def test_bf_default_is_the_default(db, nodes):
    client = Filter(connect(nodes, decode_responses=True))
    assert client.exists_many(urls(1, 3)) == [False] * 3
    load(db, "bf_default", 1, 20)
    assert client.claim_many(urls(11, 30)) == [False] * 10 + [True] * 10
    assert seen(db, "bf_default", 1, 40) == numbers(1, 30)
    assert urls(1, 1)[0] in Filter(connect(nodes), "bloomfilter")


def test_a_full_flat_filter_refuses_only_new_values(redis):
    client = Filter(redis.client, "k", Keyed(3000, 1e-4))
    client.add_many(urls(1, 3000))
    with pytest.raises(FilterFull):
        client.add_many(urls(3001, 3500))
    assert client.claim_many(urls(1, 1000)) == [False] * 1000
    assert sum(client.exists_many(urls(3001, 3500))) < 3
    redis.client.flushall()
    assert client.claim("a")


@pytest.mark.parametrize("every, is_full", [(17, False), (15, True)])
def test_bf_default_is_full_at_a_bit_in_sixteen(redis, every, is_full):
    """That is some 14 million values."""
    pattern = sum(1 << bit for bit in range(0, 8 * every, every)).to_bytes(every, "big")
    redis.client.set("bloomfilter0", (pattern * (2**27 // every + 1))[:2**27])
    with pytest.raises(FilterFull) if is_full else contextlib.nullcontext():
        assert Filter(redis.client).claim("a")
    assert Filter(redis.client, layout=Classic(error_rate=1)).claim("b")


def test_a_wrong_layout_is_named(db, redis):
    create(db)
    redis.client.setbit("wide0", 2**20, 1)
    for key, message in (("k", "without a layout"), ("wide", "parameters that made")):
        with pytest.raises(UnknownFormat, match=message):
            Filter(redis.client, key, Classic(bits=20))
    with pytest.raises(FilterLost, match="Leave out the key to open bf_default"):
        Filter(redis.client, "bf_default")
    for options in ({"bits": 33}, {"blocks": -1}, {"seeds": []}, {"digest": "MD5"}, {"bits": "9"}):
        with pytest.raises(ValueError, match="must be"):
            Classic(**options)
    with pytest.raises(ValueError, match="two hex digits"):
        Filter(redis.client, "plain", Classic(2, 10, digest="none")).add_many(["ab", "xy"])
    assert redis.client.keys("plain*") == []


def test_a_native_filter(db):
    with RedisServer(*module_options()) as server:
        db.run("SET bloomredis.url = %s", server.url)
        db.run("SELECT bf_create_native('f', 1500, 1e-9, growth => false, key => 'k')")
        client = Filter(server.client, "k")
        load(db, "f", 1, 100)
        assert client.claim_many(urls(1, 1200)) == [False] * 100 + [True] * 1100
        assert client.exists_many(urls(1199, 1201)) == [True, True, False]
        assert seen(db, "f", 1, 1300) == numbers(1, 1200)
        with pytest.raises(FilterFull):
            client.add_many(urls(1201, 1600))
        server.client.delete("k")
        for use in (client.exists, client.claim):
            with pytest.raises(FilterLost):
                use("a")
        assert not server.client.exists("k")


@pytest.mark.parametrize("call, layout", [
    ("bf_create('f', 20, 1e-9, key => 'k')", None),
    ("bf_create_classic('f', 'k', 3, 24)", Classic(3, 24))])
def test_tasks_race_with_asyncio(db, nodes, call, layout):
    async def race():
        connection = (AsyncRedisCluster if len(nodes) > 1 else AsyncRedis).from_url(nodes[0].url)
        async with connection:
            client = await AsyncFilter.open(connection, "k", layout)
            claims = await asyncio.gather(*(client.claim_many(urls(1, 400)) for _ in range(4)))
            assert list(map(sum, zip(*claims))) == [0] * 10 + [1] * 390
            await client.add("a")
            assert await client.exists("a") and not await client.claim("a")

    db.run(f"SELECT {call}")
    load(db, "f", 1, 10)
    asyncio.run(race())
    assert seen(db, "f", 1, 500) == numbers(1, 400)


def test_a_cancelled_task_leaves_no_reply_for_the_next(redis):
    async def cancel():
        async with AsyncRedis.from_url(redis.url) as connection:
            client = await AsyncFilter.open(connection, "k", Classic(bits=20))
            await client.add("a")
            redis.client.client_pause(300)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(client.exists("a"), 0.05)
            assert not await client.exists("b")

    asyncio.run(cancel())


WITH_CURRENT_REDIS_PY = """
import asyncio, sys
import redis, redis.asyncio
from bloomredis import AsyncFilter, Filter

url, kind = sys.argv[1:]

async def main():
    for protocol in (2, 3):
        values = [f"{protocol}/{n}" for n in range(300)]
        blocking = Filter(getattr(redis, kind).from_url(url, protocol=protocol), "k")
        assert all(blocking.claim_many(values[:100]))
        async with getattr(redis.asyncio, kind).from_url(url, protocol=protocol) as client:
            seen = await AsyncFilter.open(client, "k")
            assert await seen.claim_many(values) == [False] * 100 + [True] * 200
        assert all(blocking.exists_many(values))

asyncio.run(main())
"""


@pytest.mark.once
def test_current_redis_py(db, nodes):
    create(db, "capacity => 20, error_rate => 1e-9")
    subprocess.run([current_python(), "-B", "-c", WITH_CURRENT_REDIS_PY,
                    nodes[0].url, "RedisCluster" if len(nodes) > 1 else "Redis"],
                   check=True, cwd=CLIENT)
    assert db.value("SELECT bf_exists_many('f', '{2/0,3/299,3/300}')") == [True, True, False]


def test_text_and_bytes(db, redis):
    create(db, "capacity => 10, error_rate => 1e-9")
    client = Filter(redis.client, "k")
    db.run("SELECT bf_insert('f', 'é'), bf_insert('f', '\\x00ff'::bytea)")
    assert "é" in client and b"\x00\xff" in client and b"\xe9" not in client
    client.add("")
    assert client.claim("日本") and not client.claim("日本") and client.claim_many([]) == []
    assert db.row("SELECT bf_exists('f', ''), bf_claim('f', '日本')") == (True, False)
    for bad in ("ab", ["first", None], ["first", 1]):
        with pytest.raises(TypeError):
            client.claim_many(bad)
    assert "first" not in client
    with pytest.raises(ValueError):
        Filter(redis.client, "k", ttl_from="never")


def test_layers_that_python_adds_keep_the_error_rate(db, redis):
    create(db, "capacity => 200, error_rate => 0.02")
    Filter(redis.client, "k").add_many(urls(1, 6000))
    assert len(seen(db, "f", 6001, 56000)) < at_most_by_chance(50000, 0.02)
    assert db.value("SELECT layers FROM bf_info('f')") in (4, 5)
    for layer, blocks in SizedReader(redis.client, "k").blocks.items():
        for block in blocks:
            fill, _, sealed = struct.unpack(">III", block[-12:])
            assert fill == int.from_bytes(block[:-12], "big").bit_count()
            assert sealed == (fill >= layer.limit)
    assert not any(expires for _, expires in contents([redis]).values())


@pytest.mark.parametrize("growth", ["true", "false"])
def test_python_sizes_a_slice_as_sql_does(db, redis, growth):
    for name in "ab":
        db.run(f"SELECT bf_create('{name}', 5000, 0.01, {growth},"
               f" ttl => '4000 days', key => '{name}')")
        pass_slice(redis, name)
    load(db, "a", 1, 4000)
    Filter(redis.client, "b").add_many(urls(1, 4000))
    by_sql, by_python = ([layer.limit for layer in SizedReader(redis.client, name).layers]
                         for name in "ab")
    assert by_python == pytest.approx(by_sql, rel=0.1)
    sizes = db.row("SELECT a.bytes, b.bytes FROM bf_info('a') a, bf_info('b') b")
    assert sizes[1] == pytest.approx(sizes[0], rel=0.1)


def test_a_claim_visits_every_twin(db, redis):
    for name in "kab":
        db.run(f"SELECT bf_create('{name}', 2000, 1e-9, ttl => '4000 days', key => '{name}')")
    load(db, "a", 1, 1000)
    load(db, "b", 1001, 2000)
    db.run("SELECT bf_merge('k', 'a'), bf_merge('k', 'b')")
    assert [layer.level for layer in SizedReader(redis.client, "k").layers].count(0) > 1
    assert Filter(redis.client, "k").claim_many(urls(1, 2100)) == [False] * 2000 + [True] * 100
    assert seen(db, "k", 1, 2200) == numbers(1, 2100)


def test_counts_add_up(db, redis):
    create(db, "capacity => 1000, counting => true")
    Filter(redis.client, "k").add_many(["a"] * 3 + ["b"] * 20)
    assert db.row("SELECT bf_remove('f', 'a'), bf_count('f', 'a'), bf_count('f', 'b')") == (
        True, 2, 15)


@pytest.mark.parametrize("ttl_from, lasts", [("last", True), ("first", False)])
@pytest.mark.parametrize("repeat", [Filter.add, Filter.claim])
def test_slices_expire(db, redis, repeat, ttl_from, lasts):
    create(db, "capacity => 100, error_rate => 1e-9, ttl => '4000 days'")
    client = Filter(redis.client, "k", ttl_from=ttl_from)
    client.add_many(["once", "again"])
    for _ in range(4):
        pass_slice(redis, "k")
        assert not repeat(client, "again") and "once" in client
    pass_slice(redis, "k")
    assert client.exists_many(["once", "again"]) == [False, lasts]
    assert db.value("SELECT bf_exists_many('f', '{once,again}')") == [False, lasts]
    assert client.claim("once")


def test_a_slice_that_python_adds_goes_by_itself(db, redis):
    create(db, "capacity => 100, ttl => '400 ms'")
    client = Filter(redis.client, "k")
    wait_until(lambda: data_keys(redis.client) == [b"k"], "the first slice to expire")
    start = time.time()
    assert client.claim("a")
    wait_until(lambda: "a" not in client, "the value to expire")
    assert time.time() - start >= 0.4
    wait_until(lambda: data_keys(redis.client) == [b"k"], "its slice to expire")


@pytest.mark.parametrize("arguments", ["", ", ttl => '4000 days'"])
def test_racing_claims_have_one_winner(db, nodes, arguments):
    def race(seed):
        values = random.Random(seed // 2).sample(urls(1, 1500), 1500)
        won = []
        with db.another() as session:
            for first in range(0, len(values), 25):
                batch = values[first:first + 25]
                new = (client.claim_many(batch) if seed % 3 else
                       session.value("SELECT bf_claim_many('f', %s)", batch))
                won += [value for value, is_new in zip(batch, new) if is_new]
        return won

    create(db, f"capacity => 20, error_rate => 1e-9{arguments}")
    client = Filter(connect(nodes), "k")
    with ThreadPoolExecutor(5) as pool:
        assert sorted(sum(pool.map(race, range(5)), [])) == sorted(urls(1, 1500))
    layers, blocks = db.row("SELECT layers, blocks FROM bf_info('f')")
    assert layers > 3
    assert sum(len(node.client.keys("k:*:[0-9]*")) for node in nodes) == blocks


def test_a_claim_from_an_ended_slice_moves_on(db, redis, monkeypatch):
    """Between reading the definition and writing, the slice ends and SQL claims the value."""
    def overtaken(*arguments):
        monkeypatch.undo()
        pass_slice(redis, "k")
        assert db.value("SELECT bf_claim('f', 'a')")
        redis.client.set("k", re.sub(r"(layer \w+) (\d+)", lambda m: f"{m[1]} {int(m[2]) + 1}",
                                     redis.client.get("k").decode()))
        return client._store._update(*arguments)

    create(db, "capacity => 100, ttl => '4000 days'")
    client = Filter(redis.client, "k")
    monkeypatch.setattr(client._store, "_update", overtaken)
    assert not client.claim("a")


def test_it_follows_a_slot_that_moves(db, lasting_cluster):
    cluster = lasting_cluster
    cluster.flush()
    db.run("SET bloomredis.url = %s", cluster.url)
    create(db, "capacity => 10, error_rate => 1e-9")
    client = Filter(connect(cluster.nodes), "k")
    client.add("a")
    for key in cluster.keys():
        target = next(node for node in cluster.nodes if node is not cluster.owner(key))
        cluster.begin_move(key, target)
        assert client.claim_many(["a", key + b"1"]) == [False, True]
        cluster.finish_move(key, target)
        assert client.claim_many([key + b"1", key + b"2"]) == [False, True]


def test_it_follows_truncate(db, redis):
    create(db)
    client = Filter(redis.client, "k")
    client.add("a")
    db.run("ALTER FOREIGN TABLE f OPTIONS (ADD ttl '1 day'); TRUNCATE f")
    db.run("INSERT INTO f VALUES ('b')")
    assert client.exists_many(["a", "b"]) == [False, True]
    assert client.claim("a")


def test_an_owned_filter_is_read_only(db, redis):
    create(db, "capacity => 100, error_rate => 1e-9")
    client = Filter(redis.client, "k")
    client.add_many(urls(1, 500))
    db.run("SELECT bf_own('f')")
    load(db, "f", 501, 2000)
    db.run("SELECT bf_publish('f')")
    for write in (client.add, client.claim):
        with pytest.raises(ReadOnlyFilter):
            write(*urls(2001, 2001))
    assert client.read_only
    assert client.exists_many(urls(1, 2100)) == [True] * 2000 + [False] * 100


@pytest.mark.parametrize("harm, error", [
    (lambda r: r.flushall(), FilterLost),
    (lambda r: r.delete(*r.keys("k:*")), FilterLost),
    (lambda r: r.set("k", r.get("k")[:-2]), FilterLost),
    (lambda r: r.set("k", re.sub(rb"(layer \w+ 0 0) \d+", rb"\1 0", r.get("k"))), FilterLost),
    (lambda r: r.set("k", r.get("k").replace(b"bloomredis 2", b"bloomredis 3")), UnknownFormat),
    (lambda r: r.set("k", r.get("k")[:-4] + b"successor %016x\nend\n" % 1), FilterBusy),
])
def test_a_harmed_filter_is_an_error_and_is_left_alone(db, redis, monkeypatch, harm, error):
    monkeypatch.setattr("bloomredis.sized.store.SWITCH_WAIT", 0.02)
    create(db)
    client = Filter(redis.client, "k")
    harm(redis.client)
    before = contents([redis])
    for use in (client.exists, client.add, client.claim):
        with pytest.raises(error):
            use("a")
    assert contents([redis]) == before


def test_another_programs_key_is_refused(redis):
    redis.client.sadd("set", "a")
    redis.client.setbit("bitmap", 100, 1)
    for key in ("set", "bitmap"):
        with pytest.raises(UnknownFormat):
            Filter(redis.client, key)


def test_a_wrong_client_or_key_is_named(redis):
    for client in (redis.url, redis.client.pipeline(), AsyncRedis.from_url(redis.url)):
        with pytest.raises(TypeError, match="client must be a redis.Redis"):
            Filter(client, "k")
    with pytest.raises(TypeError, match="client must be a redis.asyncio.Redis"):
        asyncio.run(AsyncFilter.open(redis.client))
    with pytest.raises(TypeError, match="await AsyncFilter.open"):
        AsyncFilter(AsyncRedis.from_url(redis.url))
    with pytest.raises(TypeError, match="key must be str"):
        Filter(redis.client, b"k")
    with pytest.raises(FilterLost, match="bf_create"):
        Filter(redis.client, "k")


def test_a_layer_that_does_not_fit_leaves_nothing(db, redis):
    create(db, "capacity => 5e6, ttl => '4000 days'")
    pass_slice(redis, "k")
    before = set(redis.client.keys())
    redis.client.config_set("maxmemory", redis.client.info("memory")["used_memory"] + 2_000_000)
    with pytest.raises(ResponseError, match="maxmemory"):
        Filter(redis.client, "k").add("a")
    assert {key for key in redis.client.keys() if not key.endswith(b":next")} == before


def test_a_claim_whose_reply_is_lost_is_not_repeated(db, redis, proxy):
    create(db)
    client = Filter(Redis.from_url(proxy.url, retry=Retry(NoBackoff(), 3),
                                   retry_on_error=[ConnectionError]), "k")
    proxy.inject(Fault("cut", match=b"EVAL"))
    with pytest.raises(ConnectionError):
        client.claim("a")
    assert "a" in client and client.claim("b")


@pytest.mark.once
def test_the_wheel_runs_the_readme_outside_the_checkout(db, redis, tmp_path):
    pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check"]
    source = shutil.copytree(CLIENT, tmp_path / "source")
    run_quietly([*pip, "wheel", "--no-index", "--no-deps", "--no-build-isolation", source],
                tmp_path)
    shutil.rmtree(source)
    run_quietly([sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "env"],
                tmp_path)
    python = tmp_path / "env/bin/python"
    run_quietly([python, "-I", *pip[1:], "install", "--no-index", *tmp_path.glob("*.whl")])
    assert list(tmp_path.glob("env/lib/*/site-packages/bloomredis/py.typed"))

    readme = (CLIENT / "README.md").read_text()
    for statements in re.findall(r"```sql\n(.*?)```", readme, re.DOTALL):
        db.run(statements)
    examples = "".join(re.findall(r"```python\n(.*?)```", readme, re.DOTALL))
    examples = re.sub(r"redis://[\d.:]+", redis.url, examples)
    subprocess.run([python, "-I", "-c", examples], cwd=tmp_path, check=True)
    assert db.row("SELECT bf_exists(bf_url('https://example.org/a?x=1&y=2')),"
                  " bf_exists('seen', 'b'), bf_exists('crawled', 'a'),"
                  " bf_exists('seen', 'c')") == (True,) * 4

    # The settings for Scrapy are among the examples.
    with Site() as site:
        (tmp_path / "settings.py").write_text(examples[examples.index("DUPEFILTER_CLASS"):])
        (tmp_path / "spider.py").write_text(SPIDER)
        subprocess.run([python, "-m", "scrapy", "runspider", "spider.py", f"-asite={site.url}/",
                        "-sTELNETCONSOLE_ENABLED=0", "-sHTTPPROXY_ENABLED=0",
                        "-sCOOKIES_ENABLED=0"],
                       cwd=tmp_path, check=True, env={"SCRAPY_SETTINGS_MODULE": "settings"})
        site.shutdown()
    assert sorted(site.fetched) == list(range(PAGES))
    assert db.value("SELECT bf_exists(bf_fingerprint(%s, scheme => 'scrapy'))",
                    f"{site.url}/0?a=1&b=2")


def test_the_client_grows_either_format_and_follows_a_truncate(db, redis):
    create(db, "capacity => 100")
    db.run("ALTER FOREIGN TABLE f OPTIONS (SET hash_key 'none'); TRUNCATE f")
    db.run("ALTER FOREIGN TABLE f OPTIONS (DROP hash_key)")
    client = Filter(redis.client, "k")
    for version in b"1", b"2":
        assert redis.client.get("k").startswith(b"bloomredis " + version)
        load(db, "f", 1, 50)
        assert client.exists_many(urls(1, 60)) == [True] * 50 + [False] * 10
        assert client.claim_many(urls(1, 1000)) == [False] * 50 + [True] * 950
        assert seen(db, "f", 1, 1100) == numbers(1, 1000)
        assert db.value("SELECT layers >= 3 AND current_error_rate < 1e-9 FROM bf_info('f')")
        db.run("TRUNCATE f")


def test_a_sized_filter_without_growth_is_full_at_its_rate(db, redis):
    create(db, "capacity => 1000, growth => false")
    client = Filter(redis.client, "k")
    client.add_many(urls(1, 1000))
    with pytest.raises(FilterFull):
        client.add_many(urls(1001, 1400))
    assert client.claim_many(urls(1, 1000)) == [False] * 1000
    assert not any(client.exists_many(urls(1001, 1400)))
    assert all(Filter(redis.client, "k", error_rate=0.001).claim_many(urls(1001, 1400)))
