"""Filters of RedisBloom and valkey-bloom, shared with clients that use the BF commands.

These run on the module that REDISBLOOM_MODULE names, or else on test/native/stand_in.c.
"""

import random
import re

import pytest

from bloom_module import module_options, raw_reply, recorded_replies
from checks import counting, data_keys, refused, urls
from deployments import least_acl
from filters import found, info, lasting_keys, load, series
from harness import ROOT, Cluster, Fault, Redis, wait_until

CREATE = "SELECT bf_create_native('seen', 1000, 1e-9, key => 'k'{})"
USES = ["SELECT bf_exists('seen', 'a')", "SELECT bf_claim('seen', 'a')",
        "INSERT INTO seen VALUES ('a')", "SELECT * FROM bf_info('seen')",
        f"SELECT count(*) FROM ({series(1, 600)}) s WHERE bf_exists('seen', v)"]

# The fields of valkey-bloom's BF.INFO for a filter that grows, in the order of its source.
VALKEY_INFO = ("*16|+Capacity|:600|+Size|:3840|+Number of filters|:2"
               "|+Number of items inserted|:599|+Error rate|$5|0.001|+Expansion rate|:2"
               "|+Tightening ratio|$4|0.25|+Max scaled capacity|:600")


@pytest.fixture
def redis():
    with Redis(*module_options()) as server:
        yield server


@pytest.fixture
def bf(redis):
    """Another program: runs a command, given without its prefix, on the key k."""
    return lambda name, *words: redis.client.execute_command(f"BF.{name}", "k", *words)


def create(db, more=""):
    db.run(CREATE.format(more))


def options(db):
    stored = db.value("SELECT options FROM bf_filters WHERE filter = 'seen'::regclass")
    return [stored.get(name) for name in ("layout", "capacity", "error_rate", "expansion")]


def reply_instead(proxy, command, reply):
    proxy.inject(Fault("corrupt", command, data=f"{reply}|".replace("|", "\r\n").encode()))


def test_the_module_gives_the_recorded_replies(redis):
    def without_size(reply):
        """It differs between versions, and so does the case of a command's name."""
        return re.sub(r"Size\|:\d+", "", reply).lower()

    for command, reply in recorded_replies():
        assert without_size(raw_reply(redis, command)) == without_size(reply), command


def test_both_sides_see_the_same_values(db, bf):
    create(db)
    awkward = ["", "ITEMS", "NOCREATE", "a b\r\n", "żółć", "x" * 100_000]
    bf("MADD", *awkward[:3], b"\0\xff")
    assert db.value("SELECT bf_insert_many('seen', %s)", awkward) == [False] * 3 + [True] * 3
    assert db.row(r"SELECT bf_insert('seen', '\x00ff'::bytea), bf_insert('seen', '\x00'::bytea),"
                  " bf_insert('seen', NULL::text)") == (False, True, True)
    assert bf("MEXISTS", *awkward, b"\0", "other") == [1] * 7 + [0]
    refused(db, "54000", "SELECT bf_insert('seen', repeat('x', 1048577))")


def test_text_goes_as_utf8(new_database, bf):
    db = new_database("ENCODING 'LATIN1' LOCALE 'C'")
    create(db)
    db.run("SELECT bf_insert('seen', 'é' || n) FROM generate_series(1, 300) n")
    assert bf("MEXISTS", "é1", "é300") == [1, 1]


def test_attaching_finds_the_shape_of_a_filter_that_has_grown(db, redis, bf):
    bf("RESERVE", 1e-9, 200, "EXPANSION", 3)
    bf("MADD", *urls(1, 1000))
    assert "bf_attach" in refused(db, "42710", CREATE.format(""))
    db.run("SELECT bf_attach('seen', 'k')")
    assert redis.client.keys() == [b"k"]
    assert options(db) == ["native", "200", "1e-09", "3"]
    assert found(db, 1, 2000) == 1000

    described = info(db)
    assert 0 < described.pop("current_error_rate") < 1e-9 and described.pop("bytes") > 10_000
    assert described == {"layout": "native", "key": "k", "blocks": 1, "capacity": 200,
                         "error_rate": 1e-9, "estimated_count": 1000, "layers": 3,
                         "rows_skipped": 0}

    redis.client.expire("k", 1000)
    db.run("TRUNCATE seen")
    assert (bf("INFO")[1], bf("INFO")[7], bf("INFO")[9]) == (200, 0, 3)
    assert 0 < redis.client.ttl("k") <= 1000


def test_the_info_of_valkey_bloom(db, proxy, bf):
    bf("RESERVE", 1e-9, 200)
    for _ in range(20):
        reply_instead(proxy, b"BF.INFO", VALKEY_INFO)
    db.run("SELECT bf_attach('seen', 'k')")
    assert options(db) == ["native", "200", "0.001", "2"]
    assert info(db)["current_error_rate"] == pytest.approx(0.00125, rel=0.02)
    assert "room for 1 more" in refused(db, "53000", "INSERT INTO seen VALUES ('a'), ('b')")
    assert "BF.DEBUG" not in proxy.commands()


def test_the_refusals_of_valkey_bloom(db, proxy):
    create(db)
    reply_instead(proxy, b"BF.MEXISTS", "-WRONGTYPE Operation against a key")
    refused(db, "42809", USES[0])
    reply_instead(proxy, b"BF.INSERT", "*1|-ERR operation exceeds bloom object memory limit")
    assert "memory limit" in refused(db, "53000", USES[1])


def test_look_ups_are_read_ahead(db):
    create(db)
    load(db, 1, 5000)
    db.run("SET bloomredis.copy_cost = 0")
    with counting(db) as change:
        assert found(db, 1, 20_000) == 5000
    assert change["round_trips"] < 30 and change["bytes_copied"] == 0
    with counting(db) as change:
        db.run("SELECT bf_exists('seen', 'a'), bf_claim('seen', 'b')")
    assert change["round_trips"] == 2


def test_inserts_follow_transactions_and_savepoints(db, bf):
    """Values of many lengths, so that rollbacks end inside pages of them and between pages."""
    create(db)
    chance = random.Random(1)
    values = [str(n) * chance.choice([1, 1, 5, 40, 3000]) for n in range(1500)] + [""]
    committed = set()
    for _ in range(6):
        db.run("BEGIN")
        stack = [set(committed)]
        for _ in range(40):
            step = chance.choice(["insert", "insert", "save", "undo"])
            if step == "save":
                db.run("SAVEPOINT s")
                stack.append(set(stack[-1]))
            elif step == "undo" and len(stack) > 1:
                db.run("ROLLBACK TO s; RELEASE s")
                stack.pop()
            else:
                batch = chance.sample(values, chance.choice([1, 3, 90]))
                assert set(db.column("SELECT v FROM unnest(%s) v WHERE bf_insert('seen', v)",
                                     batch)) == set(batch) - stack[-1]
                stack[-1].update(batch)
        assert bf("INFO")[7] == len(committed)
        if chance.random() < 0.6:
            committed = stack[-1]
            db.run("COMMIT")
        else:
            db.run("ROLLBACK")
    assert committed and bf("MEXISTS", *values) == [value in committed for value in values]


def test_waiting_values_are_limited_by_their_size(db):
    create(db)
    db.run("SET bloomredis.max_waiting = 1000")
    long_values = "repeat('x', 1000) || n"
    assert "16 bytes" in refused(db, "54000", f"INSERT INTO seen {series(1, 50, long_values)}")
    db.run(f"BEGIN; TRUNCATE seen; INSERT INTO seen {series(1, 50, long_values)}; COMMIT")
    assert found(db, 1, 100, long_values) == 50


def test_each_claim_has_one_winner(db, bf):
    create(db)
    claim = f"SELECT v FROM ({series(1, 1500)}) s WHERE bf_claim('seen', v)"
    with db.another() as rival:
        races = [session.start(claim) for session in (db, rival)]
        won = [url for url in urls(1, 1500) if bf("MADD", url) == [1]]
        won += [url for race in races for (url,) in race.result()]
    assert sorted(won) == sorted(urls(1, 1500))
    db.run("BEGIN")
    assert db.value("SELECT bf_claim_many('seen', '{a,b,a}')") == [True, True, False]
    db.run("ROLLBACK")
    assert bf("MEXISTS", "a") == [1]


def test_a_trigger_skips_what_another_program_has_seen(db, bf):
    create(db)
    bf("MADD", *urls(1, 10))
    db.run("CREATE TABLE pages (url text); CREATE TRIGGER dedup BEFORE INSERT ON pages"
           " FOR EACH ROW EXECUTE FUNCTION bf_dedup('seen', 'url')")
    assert db.run(f"INSERT INTO pages {series(1, 700)} UNION ALL {series(1, 700)}") == 690
    db.copy("COPY pages FROM STDIN", "\n".join(urls(700, 701)))
    assert bf("MEXISTS", *urls(700, 702)) == [1, 1, 0]
    assert info(db)["rows_skipped"] == 711


def test_a_trigger_refuses_rows_that_would_overfill_the_filter(db, bf):
    create(db, ", growth => false")
    db.run("CREATE TABLE pages (url text); CREATE TRIGGER dedup BEFORE INSERT ON pages"
           " FOR EACH ROW EXECUTE FUNCTION bf_dedup('seen', 'url')")
    for first, last in (1, 970), (971, 990):
        db.run(f"INSERT INTO pages {series(first, last)}")
    refused(db, "53000", f"INSERT INTO pages {series(991, 1010)}")
    assert db.value("SELECT count(*) FROM pages") == bf("INFO")[7] == 990


def test_creating_truncating_and_dropping_follow_the_transaction(db, redis, bf):
    db.run(f"BEGIN; {CREATE.format('')}; INSERT INTO seen VALUES ('a'); ROLLBACK")
    assert redis.client.keys() == []
    create(db)
    load(db, 1, 100)
    db.run("ALTER FOREIGN TABLE seen OPTIONS (SET capacity '5000')")
    for end, kept in ("ROLLBACK", [1, 0]), ("COMMIT", [0, 1]):
        db.run("BEGIN; TRUNCATE seen; SAVEPOINT s; TRUNCATE seen; ROLLBACK TO s")
        load(db, 101, 150)
        assert db.value("SELECT bf_claim('seen', 'a')") and found(db, 1, 200) == 50
        assert bf("MEXISTS", *urls(100, 101)) == [1, 0]
        db.run(end)
        assert bf("MEXISTS", *urls(100, 101)) == kept
        assert len(lasting_keys(redis)) == len(data_keys(redis.client)) == 2
    assert bf("INFO")[1] == 5000

    db.run("BEGIN; SELECT bf_drop('seen'); ROLLBACK")
    assert found(db, 1, 200) == 50
    db.run(f"BEGIN; SELECT bf_drop('seen'); {CREATE.format('')}; COMMIT")
    assert found(db, 1, 200) == 0
    db.run("SELECT bf_drop('seen')")
    assert redis.client.keys() == [] and db.notices() == []


def test_an_abort_after_the_switch_began_restores_the_filter(db, redis):
    create(db)
    load(db, 1, 10)
    db.run("SELECT bf_create_native('other', 1000, key => 'other')")
    db.run("BEGIN; TRUNCATE seen; SELECT bf_drop('other')")
    db.run("SELECT bf_create_native('late', 1000, key => 'late')")
    redis.client.set("late", "another program's")
    refused(db, "42710", "COMMIT")
    assert found(db, 1, 20) == 10 and not db.value("SELECT bf_exists('other', 'a')")


def test_an_unfinished_truncate_is_loud_here_and_invisible_to_others(db, proxy, bf):
    create(db)
    load(db, 1, 10)
    db.run("SET bloomredis.timeout = '500ms'")
    proxy.inject(Fault("stall", b"'RENAME'", side="request"))
    db.run("TRUNCATE seen")
    assert "could not be switched over" in db.notices()[0]
    assert bf("MEXISTS", *urls(10, 11)) == [1, 0]
    refused(db, "55000", USES[0])
    db.run("RESET bloomredis.timeout; TRUNCATE seen")
    assert found(db, 1, 10) == 0


def test_a_lost_key_is_an_error_and_is_not_made_again(db, redis, bf):
    create(db)
    load(db, 1, 10)
    redis.client.delete("k")
    for sql in USES:
        assert "lost its data" in refused(db, "55000", sql)
    assert not redis.client.exists("k")
    db.run("TRUNCATE seen")
    assert db.value("SELECT bf_insert('seen', 'a')") and bf("MEXISTS", "a") == [1]


def test_a_loss_after_the_last_check_does_not_make_the_key_again(db, redis, proxy):
    create(db)
    stall = proxy.inject(Fault("stall", b"$10\r\nlast-value", side="request"))
    commit = db.start("INSERT INTO seen VALUES ('last-value')")
    assert stall.struck.wait(30)
    redis.client.delete("k")
    stall.release()
    commit.result()
    assert "lost its data" in refused(db, "55000", USES[0]) and not redis.client.exists("k")


@pytest.mark.parametrize("attached", [False, True])
def test_a_loss_that_another_program_covers_up(db, redis, bf, attached):
    if attached:
        bf("RESERVE", 1e-9, 1000)
    db.run("SELECT bf_attach('seen', 'k')" if attached else CREATE.format(""))
    assert not db.value(USES[0])
    redis.client.flushall()
    bf("MADD", *urls(1, 500))
    held = bf("INFO")[7]
    for sql in USES:
        refused(db, "55000", sql)
    assert bf("INFO")[7] == held
    for _ in range(1 if attached else 2):
        db.run(re.search("(ALTER|SELECT bf_accept).*?;", db.error(USES[0]).diag.message_hint)[0])
    assert found(db, 1, 500) == 500


def test_a_filter_that_a_service_reserves_again_gives_one_warning(db, redis, bf):
    bf("RESERVE", 1e-9, 1000)
    db.run("SELECT bf_attach('seen', 'k')")
    load(db, 1, 10)
    assert found(db, 1, 20) == 10
    redis.client.flushall()
    bf("RESERVE", 1e-9, 1000)
    bf("MADD", *urls(1, 3))
    assert found(db, 1, 20) == found(db, 1, 20) == 3
    (warning,) = db.notices()
    assert "from 10 to 3" in warning

    with db.another() as other:
        for session in (other, db):
            session.run("TRUNCATE seen")
            assert found(db, 1, 20) == 0
            load(db, 1, 10)
            assert found(db, 1, 20) == 10
    assert db.notices() == []


def test_enlarging_a_filter_that_bf_add_made(db, bf):
    bf("MADD", *urls(1, 10))
    db.run("SELECT bf_attach('seen', 'k')")
    assert options(db) == ["native", "100", "0.01", "2"] and found(db, 1, 10) == 10
    db.run("ALTER FOREIGN TABLE seen OPTIONS (SET capacity '5000'); TRUNCATE seen")
    assert bf("INFO")[1] == 5000 and found(db, 1, 10) == 0


@pytest.mark.parametrize("truncates_first", [False, True])
def test_a_snapshot_from_before_a_truncate(db, redis, bf, truncates_first):
    bf("RESERVE", 1e-9, 1000)
    db.run("SELECT bf_attach('seen', 'k')" + "; TRUNCATE seen" * truncates_first)
    load(db, 1, 10)
    redis.client.save()
    db.run("TRUNCATE seen")
    redis.restart()
    assert bf("MEXISTS", *urls(1, 1)) == [1]
    assert "bf_accept" in refused(db, "55000", USES[0])


def test_on_error_pass(db, redis, bf):
    create(db, ", on_error => 'pass'")
    load(db, 1, 10)
    redis.client.save()
    redis.stop()
    for first in (1, 21):
        assert db.run(f"SELECT FROM ({series(first, first + 19)}) s"
                      " WHERE bf_insert('seen', v)") == 20
    assert "letting every row through" in db.notices()[0]
    assert db.stats()["marks_unsent"] == 40
    redis.start()
    wait_until(lambda: found(db, 1, 50) == 40, "the outage to end")
    assert bf("MEXISTS", *urls(1, 41)) == [1] * 40 + [0]

    redis.client.flushall()
    assert found(db, 1, 50) == 0 and "lost its data" in db.notices()[0]


def test_a_full_filter_refuses_before_anything_is_marked(db, bf):
    create(db, ", growth => false")
    load(db, 1, 998)
    db.run("CREATE TABLE pages (url text)")
    assert "room for 2 more" in refused(
        db, "53000", "INSERT INTO pages SELECT v FROM unnest('{a,b,c}'::text[]) v"
                     " WHERE bf_insert('seen', v)")
    refused(db, "53000", "SELECT bf_claim_many('seen', '{a,b,c}')")
    assert db.value("SELECT count(*) FROM pages") == 0 and bf("INFO")[7] == 998

    # Values that it has, and repeats, take no room.
    db.run(f"INSERT INTO seen {series(1, 1000)} UNION ALL {series(999, 1000)}")
    assert "non scaling filter is full" in refused(db, "53000", "SELECT bf_claim('seen', 'a')")
    assert found(db, 1, 2000) == 1000

    db.run("ALTER FOREIGN TABLE seen OPTIONS (SET on_error 'pass')")
    assert db.value("SELECT bf_insert('seen', 'a')")
    assert "is full" in db.notices()[0] and found(db, 1, 10) == 10


def test_a_filter_that_fills_after_the_last_check(db, proxy, bf):
    create(db, ", growth => false")
    load(db, 1, 997)
    stall = proxy.inject(Fault("stall", b"$10\r\nlast-value", side="request"))
    commit = db.start("INSERT INTO seen VALUES ('a'), ('b'), ('last-value')")
    assert stall.struck.wait(30)
    bf("MADD", "x", "y")
    stall.release()
    commit.result()
    assert "is full" in refused(db, "53000", USES[0])
    assert bf("MEXISTS", "a", "b", "last-value") == [1, 0, 0]
    db.run("SELECT bf_accept('seen')")
    assert db.value(USES[0])


def test_a_full_redis(db, redis):
    create(db)
    load(db, 1, 10)
    redis.client.config_set("maxmemory", "20mb")
    refused(db, "53000", "SELECT bf_create_native('large', 1e8)")
    redis.client.config_set("maxmemory", 1)
    for sql in USES[1:3]:
        refused(db, "53000", sql)
    assert found(db, 1, 20) == 10
    db.run("SELECT bf_drop('seen')")
    assert redis.client.keys() == []


def test_replies_that_do_not_fit(db, proxy):
    create(db)
    for command, reply in [(b"BF.MEXISTS", "*1|:1"), (b"BF.MEXISTS", "*3|:1|:1|:1"),
                           (b"BF.MEXISTS", "*2|:1|:2"), (b"BF.MEXISTS", ":1"),
                           (b"BF.INFO", "*2|+Capacity|:5"), (b"BF.INFO", "+OK")]:
        reply_instead(proxy, command, reply)
        refused(db, "08P01", "SELECT bf_exists_many('seen', '{a,b}')")


def test_status(db, redis):
    def status():
        return db.record("SELECT * FROM bf_status WHERE filter = 'seen'::regclass")

    create(db, ", growth => false")
    load(db, 1, 500)
    assert found(db, 1, 700) == 500
    assert {"kind": "shared", "redis_key": "k", "estimated_count": 500, "fullness": 0.5,
            "lookups": 700}.items() <= status().items()
    assert status()["state"] in ("ok", "slow")
    load(db, 501, 1000)
    assert status()["state"] == "full" and "takes no more" in status()["detail"]
    redis.client.delete("k")
    assert status()["state"] == "lost"
    redis.client.set("k", "text")
    assert status()["state"] == "failing"


def test_what_it_cannot_do(db):
    create(db)
    db.run("SELECT bf_create('sized', 10)")
    for call in ("bf_export('seen')", "bf_merge('seen', 'sized')", "bf_merge('sized', 'seen')",
                 "bf_import('seen', part) FROM bf_export('sized') part",
                 "bf_create_native('pg_temp.f', 10)"):
        refused(db, "0A000", f"SELECT {call}")
    for call in ("bf_count('seen', 'a')", "bf_remove('seen', 'a')", "bf_own('seen')",
                 "bf_publish('seen')", "bf_rebuild('seen')", "bf_verify('seen')"):
        refused(db, "42809", f"SELECT {call}")
    for option in ("ttl '1 day'", "counting 'true'"):
        refused(db, "HV00D", f"ALTER FOREIGN TABLE seen OPTIONS (ADD {option})")
    for arguments in ("0", "NULL", "10, 0.9", "10, 0", "10, expansion => 0",
                      "10, growth => false, expansion => 2"):
        refused(db, "22023", f"SELECT bf_create_native('f', {arguments})")
    refused(db, "54000", "SELECT bf_create_native('f', 1e12)")

    with Redis() as plain:
        db.run("SET bloomredis.url = %s", plain.url)
        for sql in [*USES, "TRUNCATE seen", "SELECT bf_create_native('f', 10)"]:
            assert "RedisBloom" in refused(db, "0A000", sql)


def test_the_rights_that_the_manual_lists(db, redis, bf):
    rule = re.search(r"ACL SETUSER \w+ (.*)", (ROOT / "docs/crawlers.md").read_text())

    def allow(*words):
        redis.client.execute_command("ACL", "SETUSER", "dedup", *words)

    allow(*least_acl()[3:], *rule[1].split(), "~k*", "nopass")
    db.run("CREATE USER MAPPING FOR PUBLIC SERVER bf_server"
           " OPTIONS (username 'dedup', password 'any')")
    create(db)
    db.run(f"{'; '.join(USES)}; TRUNCATE seen; SELECT bf_drop('seen')")
    assert db.notices() == [] and redis.client.keys() == []

    allow("-bf.debug", "-bf.insert")
    bf("RESERVE", 0.01, 1000)
    with db.another() as reader:
        reader.run("SELECT bf_attach('seen', 'k')")
        assert (info(reader)["error_rate"], info(reader)["current_error_rate"]) == (None, None)
        assert reader.value("SELECT current_error_rate IS NULL FROM bf_status"
                            " WHERE redis_key = 'k'")
        assert "ADD error_rate" in refused(reader, "22023", "TRUNCATE seen")
        refused(reader, "28000", "INSERT INTO seen VALUES ('a')")
    allow("-bf.info")
    refused(db, "28000", "SELECT bf_attach('other', 'k')")


@pytest.mark.parametrize("command", ["BF.RESERVE k 0.01 10", "RPUSH k item", "SET k text"])
def test_another_programs_key_is_never_touched_nor_advised_away(db, redis, command):
    create(db)
    db.run("SELECT bf_create('sized', 10, key => 's'); CREATE TABLE pages (url text);"
           "ALTER FOREIGN TABLE sized OPTIONS (SET key 'k');"
           "SELECT bf_create_keyed('keyed', 'k', 10)")
    redis.client.flushall()
    redis.client.execute_command(*command.split())
    before = redis.client.dump("k")

    attempts = ["SELECT bf_create('f', 10, key => 'k')",
                "SELECT bf_create_native('f', 10, key => 'k')",
                "SELECT bf_dedup_table('pages', 'url', key => 'k')",
                "SELECT bf_dedup_table('pages', 'url', name => 'seen')"]
    tables = ["sized"] + ["keyed"] * (command[:3] != "SET")
    if not command.startswith("BF"):
        attempts.append("SELECT bf_attach('f', 'k')")
        tables.append("seen")
    for table in tables:
        attempts += [f"SELECT bf_insert('{table}', 'a')", f"TRUNCATE {table}",
                     f"SELECT bf_drop('{table}')"]
    for sql in attempts:
        hint = db.error(sql).diag.message_hint
        assert not re.search("delete|bf_drop|truncate|free it", hint, re.IGNORECASE), (sql, hint)
    assert redis.client.keys() == [b"k"] and redis.client.dump("k") == before


def test_on_a_cluster(db):
    with Cluster(*module_options(), primaries=2) as cluster:
        db.run("SET bloomredis.url = %s", cluster.url)
        for key in ("a", "b", "{tag}c", "d{"):
            db.run("SELECT bf_create_native('first', 1000, 1e-9, key => %s)", key)
            db.run("SELECT bf_attach('seen', %s); DROP FOREIGN TABLE first", key)
            load(db, 1, 300)
            assert found(db, 1, 600) == 300
            db.run(f"BEGIN; TRUNCATE seen; INSERT INTO seen {series(1, 20)}; COMMIT")
            assert found(db, 1, 600) == 20
            db.run("SELECT bf_drop('seen')")
        assert db.notices() == [] and not any(node.client.dbsize() for node in cluster.nodes)
