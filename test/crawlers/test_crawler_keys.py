"""Naming a crawler's filter, and noticing when the parameters are not the crawler's."""

import hashlib

import pytest

from checks import refused, urls
from crawler import Crawler

LONGER = "longer than these parameters allow"


def fingerprints(first, last):
    return [hashlib.sha1(f"GET{url}".encode()).hexdigest() for url in urls(first, last)]


def spider(redis, key="shop:bloomfilter", **shape):
    crawler = Crawler(redis.client, key, blocks=0, digest="none", **shape)
    crawler.add(*fingerprints(1, 100))
    return crawler


def said(db):
    return "".join(db.notices())


@pytest.mark.parametrize("arguments, shape", [
    ("", {}),
    (", key => 'k', bits => 22, hashes => 4", {"key": "k", "bits": 22, "seeds": range(4)})])
def test_a_scrapy_filter_is_asked_and_told_by_url(db, redis, arguments, shape):
    crawler = spider(redis, **shape)
    db.run(f"SELECT bf_attach_scrapy('requested', 'shop'{arguments})")
    assert db.column("SELECT url FROM unnest(%s) url"
                     " WHERE bf_claim('requested', bf_fingerprint(url, scheme => 'scrapy'))",
                     urls(99, 102)) == urls(101, 102)
    assert crawler.has_each(fingerprints(101, 103)) == [True, True, False]
    assert said(db) == ""


def test_a_spider_with_no_key_is_pointed_out(db):
    db.run("SELECT bf_attach_scrapy('requested', 'shpo')")
    assert 'no key "shpo:bloomfilter"' in said(db)
    refused(db, "22004", "SELECT bf_attach_scrapy('other', NULL)")
    refused(db, "22023", "SELECT bf_attach_scrapy('other', 'shop', bits => 33)")


def test_it_can_be_named_while_redis_is_away(db, redis):
    redis.stop()
    assert db.value("SELECT bf_attach_scrapy('requested', 'shop')") == "requested"
    assert said(db) == ""


@pytest.mark.parametrize("command, cause", [
    ("SADD shop:dupefilter a", "scrapy-redis"),
    ("ACL SETUSER default resetkeys ~bf:*", "NOPERM")])
def test_a_key_that_cannot_be_used_is_pointed_out(db, redis, command, cause):
    redis.client.execute_command(*command.split())
    db.run("SELECT bf_attach_scrapy('requested', 'shop', key => 'shop:dupefilter')")
    [warning] = db.notices()
    assert all(words in warning for words in ["WARNING", '"shop:dupefilter"', cause]), warning


@pytest.mark.parametrize("create, words", [
    ("bf_attach_scrapy('f', 'shop', bits => 21)", [LONGER, "bits => 22"]),
    ("bf_create_classic('f', 'shop:bloomfilter', blocks => 0, bits => 16)", [LONGER, "bits => 22"]),
    ("bf_create_keyed('f', 'shop:bloomfilter', 1000)", [LONGER, "a size near 41"]),
    ("bf_attach_scrapy('f', 'shop')", ["much shorter", "bits => 22"]),
    ("bf_create_classic('f', 'shop:bloomfilter', bits => 22)", ["leaves out", "blocks => 0"]),
    ("bf_create_classic('f', 'split', blocks => 2, bits => 16)", ['"split2"', "more blocks"]),
    ("bf_create_classic('f', 'split', blocks => 0, bits => 16)", ['"split0"', "blocks => 1"]),
])
def test_wrong_parameters_get_one_warning(db, redis, create, words):
    spider(redis, bits=22)
    Crawler(redis.client, "split", blocks=3, bits=16).add(*urls(1, 100))
    db.run(f"SELECT {create}")
    [warning] = db.notices()
    assert all(word in warning for word in ["WARNING", *words]), warning


@pytest.mark.parametrize("use", [
    "SELECT bf_exists('f', 'a')", "SET bloomredis.copy_cost = 0; SELECT bf_exists('f', 'a')",
    "SELECT bf_claim('f', 'a')", "INSERT INTO f VALUES ('a')", "SELECT bf_info('f')"])
def test_a_long_key_that_comes_later_is_noticed_once(db, redis, use):
    db.run("SELECT bf_attach_scrapy('f', 'shop', bits => 16)")
    db.run("SELECT bf_exists('f', 'a')")
    spider(redis, bits=22)
    db.run(use)
    assert said(db).count(LONGER) == 1

    # The first write alters the table, which makes a session look at the keys afresh.
    db.run(use)
    db.notices()
    db.run(use)
    assert db.notices() == []
