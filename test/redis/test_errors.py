"""Each trouble has its own error, never passes for an answer, and ends with its cause."""

import pytest

from checks import refused
from harness import Fault, Redis, free_port

READS = ["SELECT bf_exists('seen', 'x')",
         "SET LOCAL bloomredis.copy_cost = 0; SELECT bf_exists('seen', 'x')"]
WRITES = ["SELECT bf_insert('seen', 'x')", "SELECT bf_claim('seen', 'x')"]


def assert_works(db):
    assert db.row("SELECT bf_exists('seen', 'x'), bf_insert('seen', 'x')") == (False, True)
    assert db.value("SELECT bf_exists('seen', 'x')")


def assert_all_refused(db, sqlstate, statements):
    return "\n".join(refused(db, sqlstate, statement) for statement in statements)


def test_down(db, redis, crawler):
    db.run(READS[0])
    redis.kill()
    assert str(redis.port) in assert_all_refused(db, "08001", READS + WRITES)
    redis.start()
    assert_works(db)


def test_key_of_the_wrong_type(db, redis, crawler):
    redis.client.lpush("seen0", "item")
    assert "seen" in assert_all_refused(db, "42809", READS + WRITES)
    assert redis.client.lpop("seen0") == b"item"
    assert_works(db)


@pytest.mark.parametrize("sqlstate, cause, cure", [
    ("53000", "CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
    ("25006", "REPLICAOF 127.0.0.1 {unused_port}", "REPLICAOF NO ONE"),
    ("28000", "ACL SETUSER default -@write", "ACL SETUSER default +@all"),
], ids=["full", "read-only", "no right to write"])
def test_writes_are_refused_while_lookups_work(db, redis, crawler, sqlstate, cause, cure):
    crawler.add("old")
    redis.client.execute_command(*cause.format(unused_port=free_port()).split())
    assert_all_refused(db, sqlstate, WRITES)
    for read in READS:
        assert not db.value(read) and db.value(read.replace("'x'", "'old'"))
    redis.client.execute_command(*cure.split())
    assert_works(db)


def test_key_outside_the_acl(db, redis, crawler):
    redis.client.execute_command("ACL SETUSER default resetkeys ~other*")
    assert_all_refused(db, "28000", READS + WRITES)
    redis.client.execute_command("ACL SETUSER default allkeys")
    assert_works(db)


@pytest.mark.parametrize("credentials", ["", ":hunter2@", "nobody:hunter2@"])
def test_wrong_or_missing_password(db, postgres, redis, crawler, credentials):
    redis.client.config_set("requirepass", "swordfish")
    db.run(f"SET bloomredis.url = 'redis://{credentials}{redis.address}'")
    assert "hunter2" not in assert_all_refused(db, "28P01", READS + WRITES) + postgres.log()
    db.run(f"SET bloomredis.url = 'redis://:swordfish@{redis.address}'")
    assert_works(db)


@pytest.mark.parametrize("password", ["hunter2", "BOOM hunter2", "hunter2: -OOM cluster is down"])
def test_password_is_not_shown_when_the_server_echoes_it(db, postgres, password):
    with Redis("--rename-command", "AUTH", "") as redis:
        db.run(f"SET bloomredis.url = 'redis://:{password}@{redis.address}'")
        assert "hunter2" not in db.error("SELECT bf_exists('x')").pgerror + postgres.log()


def test_password_is_not_shown_when_the_server_is_down(db, postgres):
    db.run(f"SET bloomredis.url = 'redis://etl:hunter2@127.0.0.1:{free_port()}'")
    assert "hunter2" not in refused(db, "08001", "SELECT bf_exists('x')") + postgres.log()


def test_database_out_of_range(db, redis, crawler):
    db.run(f"SET bloomredis.url = '{redis.url}/16'")
    for statement in READS + WRITES:
        error = db.error(statement)
        assert "out of range" in error.pgerror and error.diag.message_hint
    assert redis.client.dbsize() == 0


def test_loading_is_waited_out_until_the_timeout(db, proxy, crawler):
    def be_loading(requests):
        for _ in range(requests):
            proxy.inject(Fault("corrupt", b"seen0", data=b"-LOADING Redis is loading\r\n"))

    crawler.add("x")
    be_loading(3)
    assert db.value(READS[0])
    be_loading(1000)
    refused(db, "57P03", f"SET bloomredis.timeout = '1s'; {READS[0]}")


def test_unexpected_replies_are_errors(db, proxy, crawler):
    for sqlstate, reply in [
        ("57P03", b"-BUSY Redis is busy running a script\r\n"),
        ("08P01", b"HTTP/1.1 400 Bad Request\r\n"),
        ("08P01", b"+OK\r\n"),
        ("08P01", b"*0\r\n"),
        ("08P01", b"*-1\r\n"),
        ("08P01", b"*6\r\n" + b"$-1\r\n" * 6),
        ("08P01", b"*7\r\n" + b":0\r\n" * 7),
        ("08P01", b"#t\r\n"),
        ("08P01", b"*6\r\n" + b",1\r\n" * 6),
        ("08P01", b"~6\r\n" + b":1\r\n" * 6),
        ("08P01", b"*65536\r\n" * 20),
    ]:
        for statement in READS + WRITES:
            for _ in range(50):
                proxy.inject(Fault("corrupt", b"seen0", data=reply))
            refused(db, sqlstate, f"{statement} -- {reply}")
            proxy.heal()
    crawler.client.flushall()
    assert_works(db)


def test_bad_options(db, redis):
    for sqlstate, statement in [
        ("HV00D", "CREATE SERVER s FOREIGN DATA WRAPPER bloomredis OPTIONS (host 'x')"),
        ("22023", "CREATE SERVER s FOREIGN DATA WRAPPER bloomredis OPTIONS (url 'x')"),
        ("HV00D", "ALTER FOREIGN TABLE bf_default OPTIONS (ADD colour 'red')"),
        ("22023", "ALTER FOREIGN TABLE bf_default OPTIONS (SET bits '33')"),
        ("22023", "ALTER FOREIGN TABLE bf_default OPTIONS (SET bits '3x')"),
        ("22023", "ALTER FOREIGN TABLE bf_default OPTIONS (SET layout 'cuckoo')"),
    ]:
        refused(db, sqlstate, statement)
    assert not db.value("SELECT bf_exists('x')")


def test_things_that_are_not_filters(db):
    db.run("CREATE TABLE plain (value text); CREATE FOREIGN DATA WRAPPER other;"
           " CREATE SERVER elsewhere FOREIGN DATA WRAPPER other;"
           " CREATE FOREIGN TABLE alien (value text) SERVER elsewhere")
    for name in ("plain", "alien"):
        for call in ("bf_exists(%s, 'x')", "bf_insert(%s, 'x')", "bf_drop(%s)"):
            refused(db, "42809", f"SELECT {call}", name)
    assert db.error("SELECT bf_exists(4000000000::regclass, 'x')").pgcode in ("42P01", "42809")
    assert db.error("SELECT bf_create_classic('f', 'f', server => 'elsewhere')").pgcode == "42809"
    refused(db, "0A000", "SELECT * FROM bf_default")
