"""Each recipe of the manual, run as it is printed, does what it is for."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg2.errors import CheckViolation

from checks import URL, counting, urls
from crawler import Crawler
from examples import RECIPES, Reader, blocks, sections

LOADERS = 4


@pytest.fixture
def reader(postgres, db, redis):
    return Reader(postgres, db, redis)


def test_concurrent_loaders_queue_each_url_once(db, reader):
    def load(seed):
        links = random.Random(seed).sample(urls(1, 1000), 1000)
        with db.another() as loader:
            for first in range(0, len(links), 50):
                loader.run("SELECT enqueue(%s)", links[first:first + 50])
            return list(iter(lambda: loader.value("SELECT dequeue()"), None))

    reader.follow(RECIPES["A crawler frontier"])
    with ThreadPoolExecutor(LOADERS) as pool:
        fetched = sum(pool.map(load, range(LOADERS)), [])
    assert sorted(fetched) == sorted(urls(1, 1000))


def test_a_loader_that_rolls_back_loses_no_url(db, reader):
    reader.follow(RECIPES["A crawler frontier"])
    db.run("BEGIN; SELECT enqueue('{b}'); ROLLBACK")
    db.run("SELECT enqueue('{b,NULL}')")
    assert db.column("SELECT url FROM frontier") == ["b"]


def test_sql_and_a_crawler_see_each_other(db, redis, reader):
    crawler = Crawler(redis.client, blocks=2, bits=24)
    crawler.add(*urls(1, 10))
    reader.follow(sections("crawlers.md")["A crawler with a bitmap of its own"])
    assert crawler.has("https://example.org/from-sql")
    assert db.value("SELECT bf_exists_many('crawled', %s)", urls(10, 11)) == [True, False]


def test_the_next_night_adds_only_what_is_new(db, reader):
    reader.follow(RECIPES["A nightly ETL"])
    good = "".join(f"shop\t{n}\t1\n" for n in range(901, 1101)) + "app\t1\t1\n"
    with pytest.raises(CheckViolation):
        db.copy("COPY events FROM STDIN", good + "app\t2\t-1\n")
    db.copy("COPY events FROM STDIN", good)
    assert db.row("SELECT count(*), count(DISTINCT (source, event_id)) FROM events") == (1101, 1101)


def test_exact_dedup_loses_no_row_to_a_false_positive(db, reader):
    def index_probes():
        return db.value("SELECT pg_stat_get_xact_numscans('documents_digest_idx'::regclass)")

    reader.follow(RECIPES["Exact dedup"])
    db.run(f"INSERT INTO documents_seen SELECT {URL} FROM generate_series(1, 100) n")
    load = f"INSERT INTO documents SELECT {URL} FROM generate_series(1, 1000) n"
    db.run("BEGIN; SET LOCAL enable_seqscan = off")
    before = index_probes()
    assert db.run(load) == 1000
    assert index_probes() - before == 200  # once more for each, with the key held
    db.run("COMMIT")
    assert db.run(load) == 0


def test_a_rebuild_in_place_resizes(db, reader):
    db.run("SELECT bf_create('seen', 1000)")
    reader.follow(sections("shared.md")["Rebuilding and resizing"])
    assert db.row("SELECT capacity, layers FROM bf_info('seen')") == (100000, 1)
    assert db.value("SELECT bool_and(bf_exists('seen', url)) FROM pages")


def test_a_rebuild_beside_the_filter_blocks_nobody_and_misses_nothing(db, reader):
    setup, fill, swap = blocks(RECIPES["Rebuilding without a pause"])
    reader.run(setup)
    db.run("DELETE FROM pages WHERE url = 'https://example.org/1'")

    user = db.another()
    user.run("SET lock_timeout = '1s'; PREPARE ask (text) AS SELECT bf_exists('pages_seen', $1)")
    preparation, load = fill.split("INSERT INTO")
    reader.run(preparation)
    reader.run(f"BEGIN;\nINSERT INTO{load}")
    assert user.value("EXECUTE ask ('https://example.org/1')")
    assert user.run("INSERT INTO pages VALUES ('https://example.org/2'), ('meanwhile')") == 1
    db.run("COMMIT")
    reader.run(swap)

    assert db.row("SELECT capacity, key FROM bf_info('pages_seen')") == (1000000, "pages:2")
    assert not user.value("EXECUTE ask ('https://example.org/1')")
    assert user.run("INSERT INTO pages SELECT url FROM pages") == 0
    assert user.run("INSERT INTO pages VALUES ('https://example.org/1')") == 1
    assert all(key.startswith(b"pages:2") for key in reader.redis.client.keys())


def test_a_unique_index_follows_deletes_and_needs_no_redis(db, reader):
    with counting(db) as change:
        reader.follow(RECIPES["When a unique index is better"])
        db.run("DELETE FROM payments WHERE reference = 'p1'")
        assert db.run("INSERT INTO payments VALUES ('p1'), ('p2') ON CONFLICT DO NOTHING") == 1
    assert change["round_trips"] == 0
