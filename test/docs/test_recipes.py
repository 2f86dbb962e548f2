"""Each recipe of the manual, run as it is printed, does what it is for."""

import pytest
from psycopg2.errors import CheckViolation

from checks import URL, urls
from crawler import Crawler
from examples import RECIPES, Reader, blocks, sections


@pytest.fixture
def reader(postgres, db, redis):
    return Reader(postgres, db, redis)


def test_sql_and_a_crawler_see_each_other(db, redis, reader):
    crawler = Crawler(redis.client, blocks=2, bits=24)
    crawler.add(*urls(1, 10))
    reader.follow(sections("crawlers.md")["Classic filters"])
    assert crawler.has("https://example.org/from-sql")
    assert db.value("SELECT bf_exists_many('crawled', %s)", urls(10, 11)) == [True, False]


def test_the_next_night_adds_only_what_is_new(db, reader):
    reader.follow(RECIPES["A nightly load, and a backfill"])
    good = "".join(f"shop\t{n}\t1\n" for n in range(901, 1101)) + "app\t1\t1\n"
    with pytest.raises(CheckViolation):
        db.copy("COPY events FROM STDIN", good + "app\t2\t-1\n")
    db.copy("COPY events FROM STDIN", good)
    assert db.row("SELECT count(*), count(DISTINCT (source, event_id)) FROM events") == (1101, 1101)


def test_exact_dedup_loses_no_row_to_a_false_positive(db):
    def index_probes():
        return db.value("SELECT pg_stat_get_xact_numscans('documents_digest_idx'::regclass)")

    db.run("CREATE TABLE documents (digest text)")
    db.run("SELECT bf_dedup_table('documents', 'digest', 1e6, 0.01, verify => true)")
    db.run(f"INSERT INTO documents_seen SELECT {URL} FROM generate_series(1, 100) n")
    load = f"INSERT INTO documents SELECT {URL} FROM generate_series(1, 1000) n"
    db.run("BEGIN; SET LOCAL enable_seqscan = off")
    before = index_probes()
    assert db.run(load) == 1000
    assert index_probes() - before == 200  # once more for each, with the key held
    db.run("COMMIT")
    assert db.run(load) == 0


def test_a_rebuild_in_place_resizes(db, reader):
    reader.follow(sections("filters.md")["Shared filters"])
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
