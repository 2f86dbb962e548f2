"""What Redis would refuse aborts the commit; what fails after it is finished later."""

import pytest

from checks import URL, refused, urls
from crawler import Crawler
from harness import Fault, Redis, free_port, wait_until

POSTGRES_SETTINGS = {"wal_writer_delay": "10s", "autovacuum": "off"}

WRITE_AFTER_COMMIT = b"SET\r\n$2\r\nu1"


@pytest.fixture
def pages(db, crawler):
    db.run("CREATE TABLE pages (url text)")


def begin_load(db, rows=1):
    assert db.run(f"BEGIN; INSERT INTO pages SELECT {URL} FROM generate_series(1, {rows}) n"
                  f" WHERE bf_insert('seen', {URL})") == rows


@pytest.mark.parametrize("rows", [1, 20000])
@pytest.mark.parametrize("sqlstate, command", [
    ("53000", "CONFIG SET maxmemory 1"),
    ("25006", "REPLICAOF 127.0.0.1 {unused_port}"),
    ("28000", "ACL SETUSER default -@write"),
    ("42809", "LPUSH seen0 item"),
])
def test_refusal_aborts_the_commit(db, redis, pages, sqlstate, command, rows):
    begin_load(db, rows)
    redis.client.execute_command(*command.format(unused_port=free_port()).split())
    refused(db, sqlstate, "COMMIT")
    assert db.value("SELECT count(*) FROM pages") == 0
    redis.restart()
    begin_load(db, rows)
    db.run("COMMIT")
    assert db.notices() == []


@pytest.mark.parametrize("rows, copy_cost", [(500, "1e6"), (500, 0), (3000, "1e6")])
def test_any_lost_block_aborts_the_commit(db, redis, rows, copy_cost):
    db.run(f"SELECT bf_create('seen', 5e5); SET bloomredis.copy_cost = {copy_cost}")
    last = max(redis.client.keys("*seen:????????????????:*"), key=lambda key: (len(key), key))
    db.run(f"BEGIN; SELECT count(bf_insert('seen', {URL})) FROM generate_series(1, {rows}) n")
    redis.client.delete(last)
    refused(db, "55000", "COMMIT")


def test_unreachable_redis_aborts_the_commit(db, redis, pages):
    begin_load(db)
    redis.kill()
    refused(db, "08001", "COMMIT")
    assert db.value("SELECT count(*) FROM pages") == 0


def test_one_refusal_leaves_no_mark_in_any_filter(db, redis, crawler):
    Crawler(redis.client, "other", bits=16).create(db, "other")
    db.run("BEGIN; SELECT bf_insert('seen', 'x'), bf_insert('other', 'x')")
    redis.client.lpush("other0", "item")
    refused(db, "42809", "COMMIT")
    assert not crawler.has("x")


def test_marks_are_written_after_the_commit_and_before_it_returns(db, proxy, crawler, pages):
    begin_load(db)
    stall = proxy.inject(Fault("stall", WRITE_AFTER_COMMIT, side="request"))
    commit = db.start("COMMIT")
    assert stall.struck.wait(10)
    assert db.another().value("SELECT count(*) FROM pages") == 1
    assert not commit.done() and not crawler.has(urls(1, 1)[0])
    stall.release()
    commit.result(10)
    assert crawler.has(urls(1, 1)[0])


def test_asynchronous_commit_is_flushed_before_marking(db, postgres, crawler, pages):
    db.run("SET synchronous_commit = off")
    begin_load(db, 10)
    before_commit = db.value("SELECT pg_current_wal_insert_lsn()")
    db.run("COMMIT")
    assert db.value("SELECT pg_current_wal_flush_lsn() > %s", before_commit)
    postgres.kill()
    postgres.start()
    assert db.another().value("SELECT count(*) FROM pages") == 10
    assert all(crawler.has_each(urls(1, 10)))


@pytest.mark.parametrize("fault", [
    dict(action="cut", side="request"),
    dict(action="truncate", byte=2),
    dict(action="stall", side="request"),
    dict(action="corrupt", data=b"?\r\n"),
    dict(action="corrupt", data=b"-ERR \xff\xe5\xb8\x83 %s%n\r\n"),
], ids=lambda fault: fault["action"])
def test_failed_write_is_finished_by_the_next_statement(db, postgres, proxy, crawler, pages, fault):
    # No character of the last reply has a place in this encoding.
    db.run("SET bloomredis.timeout = '1s'; SET client_encoding = 'LATIN2'")
    begin_load(db)
    # The fault repeats, in case the backend reconnects and tries again at once.
    for _ in range(5):
        proxy.inject(Fault(match=WRITE_AFTER_COMMIT, **fault))
    db.run("COMMIT")
    assert db.notices() == []
    assert f'[{db.pid}] LOG:  the transaction committed, but filter "seen"' in postgres.log()
    assert db.value("SELECT count(*) FROM pages") == 1

    proxy.disconnect()
    proxy.heal()
    assert db.value("SELECT bf_exists('seen', url) FROM pages")
    assert crawler.has(urls(1, 1)[0])


def test_cancel_during_the_write_does_not_undo_the_commit(db, proxy, crawler, pages):
    begin_load(db)
    stall = proxy.inject(Fault("stall", WRITE_AFTER_COMMIT, side="request"))
    commit = db.start("COMMIT")
    assert stall.struck.wait(10)
    observer = db.another()
    observer.run("SELECT pg_cancel_backend(%s)", db.pid)
    stall.release()
    commit.result(10)
    assert observer.value("SELECT count(*) FROM pages") == 1
    assert crawler.has(urls(1, 1)[0])


def test_termination_during_the_write_lets_it_finish(db, proxy, crawler, pages):
    begin_load(db)
    stall = proxy.inject(Fault("stall", WRITE_AFTER_COMMIT, side="request"))
    db.start("COMMIT")
    assert stall.struck.wait(10)
    observer = db.another()
    observer.run("SELECT pg_terminate_backend(%s)", db.pid)
    stall.release()
    wait_until(lambda: not observer.rows("SELECT FROM pg_stat_activity WHERE pid = %s", db.pid),
               "the backend to end")
    assert observer.value("SELECT count(*) FROM pages") == 1
    assert crawler.has(urls(1, 1)[0])


def test_commit_without_marks_needs_no_redis(db, redis, crawler):
    db.run("BEGIN; SELECT bf_exists('seen', 'x'), bf_insert('seen', NULL::text);"
           " SAVEPOINT s; SELECT bf_insert('seen', 'x'); ROLLBACK TO s")
    redis.kill()
    db.run("COMMIT")
    assert db.notices() == []


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru"])
@pytest.mark.parametrize("function", ["bf_insert", "bf_claim"])
def test_block_larger_than_maxmemory_is_never_a_silent_loss(db, redis, policy, function):
    redis.client.config_set("maxmemory", "64mb")
    redis.client.config_set("maxmemory-policy", policy)
    try:
        db.run(f"SELECT {function}('asd')")
    except db.connection.Error as error:
        assert error.pgcode == "53000" and error.diag.message_hint
    else:
        assert db.notices() or db.value("SELECT bf_exists('asd')")


@pytest.mark.parametrize("marking", ["INSERT INTO seen SELECT url FROM pages",
                                     "SELECT bf_insert('seen', url) FROM pages"])
def test_rows_that_were_read_are_flushed_before_marking(db, postgres, crawler, pages, marking):
    db.run("SET synchronous_commit = off")
    db.run("INSERT INTO pages VALUES ('x')")
    db.run(marking)
    postgres.kill()
    postgres.start()
    assert crawler.has("x") and db.another().column("TABLE pages") == ["x"]


def test_marking_works_when_the_wal_ends_at_a_segment(db, crawler):
    db.run("SELECT pg_switch_wal()")
    db.run("INSERT INTO seen VALUES ('x')")
    assert crawler.has("x")


def test_a_hang_after_the_commit_costs_one_timeout_in_all(db, proxy):
    names = [f"f{n}" for n in range(15)]
    with Redis() as healthy:
        db.run("CREATE SERVER healthy FOREIGN DATA WRAPPER bloomredis OPTIONS (url %s)",
               healthy.url)
        db.run("SELECT bf_create_classic('last', 'last', bits => 16, server => 'healthy')")
        db.run("SELECT bf_create_classic(f, f, bits => 16) FROM unnest(%s) f", names)
        db.run("SET bloomredis.timeout = '2s'")
        db.run("BEGIN; SELECT bf_insert(f::regclass, 'x') FROM unnest(%s) f", [*names, "last"])
        stalls = [proxy.inject(Fault("stall", WRITE_AFTER_COMMIT, side="request")) for _ in names]

        db.run("COMMIT")

        assert sum(stall.struck.is_set() for stall in stalls) == 1
        assert db.value("SELECT bf_exists('last', 'x')")
    proxy.disconnect()
    proxy.heal()
    assert db.value("SELECT bool_and(bf_exists(f::regclass, 'x')) FROM unnest(%s) f", names)
