"""Sessions share one copy of any bitmap filter, which is as fresh as asking Redis."""

import random

import pytest

from checks import URL, counting, refused, urls
from crawler import Crawler
from harness import Cluster, Fault, FaultProxy, wait_until
from plans import PARALLEL

COPY_AT_ONCE = "SET bloomredis.copy_cost = 0"
NO_COPY = "SET bloomredis.cache_size = 0"
NUMBERS = 3000
SEEN = f"SELECT n FROM generate_series(1, {NUMBERS}) n WHERE bf_exists('f', {URL})"
LOADED = set(range(1, 1001))

CREATE = {
    "sized": "bf_create('f', 1.2e6, 1e-6)",
    "counting": "bf_create('f', 3e5, 1e-6, counting => true)",
    "ttl": "bf_create('f', 2e6, 1e-6, ttl => '10000 days')",
    "classic": "bf_create_classic('f', 'f', blocks => 2, bits => 24)",
    "keyed": "bf_create_keyed('f', 'f', 1.5e6, 1e-6)",
}
every_kind = pytest.mark.parametrize("kind", CREATE)
both_stores = pytest.mark.parametrize("kind", ["sized", "classic"])


def creating(kind, name):
    return CREATE[kind].replace("'f'", f"'{name}'")


def add(db, numbers, function="bf_insert"):
    db.run(f"SELECT {function}('f', {URL}) FROM unnest(%s::int[]) n", list(numbers))


def read(db, query=SEEN):
    """The numbers that the filter has, and the bytes that were copied to tell."""
    with counting(db) as change:
        seen = set(db.column(query))
    return seen, change["bytes_copied"]


def files(postgres):
    return set(postgres.data.glob("base/pgsql_tmp/*bloomredis*"))


@pytest.fixture
def kind():
    return "sized"


@pytest.fixture
def size(db, kind):
    db.run(f"SELECT {CREATE[kind]}; INSERT INTO f SELECT {URL} FROM generate_series(1, 1000) n")
    db.run(COPY_AT_ONCE)
    yield db.value("SELECT bytes FROM bf_info('f')")
    db.run("ROLLBACK; RESET ROLE; SELECT bf_drop('f')")


@pytest.fixture
def elsewhere(db, redis, size, kind):
    """A session that adds to the filter in Redis, by a way of which the copy knows nothing."""
    other = db.another()
    options = db.column("SELECT unnest(ftoptions) FROM pg_foreign_table"
                        " WHERE ftrelid = 'f'::regclass")
    listed = ", ".join("{} '{}'".format(*option.split("=", 1)) for option in options
                       if not option.startswith("registered="))
    other.run("CREATE SERVER apart FOREIGN DATA WRAPPER bloomredis OPTIONS (url %s)",
              redis.url.replace("127.0.0.1", "localhost"))
    other.run(f"CREATE SCHEMA apart; SET search_path = apart, public; {NO_COPY};"
              f" CREATE FOREIGN TABLE f (value text) SERVER apart OPTIONS ({listed})")
    return other


@every_kind
def test_only_the_first_statement_copies(db, size):
    seen, copied = read(db)
    assert seen == LOADED and copied >= size * 0.9
    assert read(db) == read(db) == read(db) == (LOADED, 0)


@pytest.mark.parametrize("kind", ["sized", "counting", "ttl"])
def test_any_session_reads_only_the_sized_blocks_that_changed(db, size, elsewhere):
    read(db)
    add(elsewhere, [2000])
    with db.another() as other:
        other.run(COPY_AT_ONCE)
        seen, copied = read(other)
    assert seen == LOADED | {2000} and 0 < copied < size / 4
    assert read(db) == (seen, 0)


@pytest.mark.parametrize("kind", ["sized", "counting", "ttl"])
@pytest.mark.parametrize("count", [1, 200, 20000], ids=["one", "windows", "whole blocks"])
def test_this_servers_commits_keep_the_copy_fresh(db, size, count):
    read(db)
    with db.another() as writer:
        writer.run(f"INSERT INTO f SELECT {URL} FROM generate_series(2801, {2800 + count}) n")
    assert read(db) == (LOADED | set(range(2801, min(2800 + count, NUMBERS) + 1)), 0)


def blocks_of(db, redis, name):
    """Each block's cells and fill, in order."""
    key = db.value("SELECT key FROM bf_info(%s)", name)
    layers = [line.split() for line in redis.client.get(key).decode().splitlines()
              if line.startswith("layer")]
    return [redis.client.get(f"{key}:{layer[1]}:{block}")[:-8]
            for layer in layers for block in range(int(layer[4]))]


@pytest.mark.parametrize("kind", ["sized", "counting"])
@pytest.mark.parametrize("setting", [COPY_AT_ONCE, NO_COPY])
def test_writes_from_outdated_windows_leave_the_same_cells_as_claims(db, redis, size, elsewhere,
                                                                     kind, setting):
    """Claims set each cell in Redis.  Here another writer gets in after each look at the copy."""
    db.run(f"SELECT {creating(kind, 'g')}; {setting}")
    claim = f"SELECT bf_claim_many('g', array(SELECT {URL} FROM generate_series(%s, %s) n))"
    for first in range(1001, 9001, 1000):
        db.run("BEGIN")
        add(db, range(first, first + 500))
        add(elsewhere, range(first + 500, first + 1000))
        db.run("COMMIT")
    db.run(claim, 1, 9000)
    assert blocks_of(db, redis, "f") == blocks_of(db, redis, "g")
    assert read(db)[0] == set(range(1, NUMBERS + 1))


@pytest.mark.parametrize("kind", ["classic"])
def test_a_crawlers_bits_are_seen_and_its_other_keys_cost_nothing(db, redis, size):
    crawler = Crawler(redis.client, "f", blocks=2, bits=24)
    read(db)
    for n in range(2000, 2004):
        redis.client.lpush("queue", n)
        assert read(db)[1] == 0
        key, offsets = crawler.locate(urls(n, n)[0])
        for offset in offsets:
            redis.client.setbit(key, offset, 1)
        assert read(db)[0] == LOADED | set(range(2000, n + 1))


@pytest.mark.parametrize("kind", ["classic"])
def test_a_watch_that_is_cut_or_refused_is_not_trusted(db, redis, size):
    crawler = Crawler(redis.client, "f", blocks=2, bits=24)
    read(db)
    for client in redis.client.client_list():
        if client["cmd"] == "info" and int(client["id"]) != redis.client.client_id():
            redis.client.client_kill(client["addr"])
    crawler.add(*urls(2000, 2000))
    assert read(db)[0] == LOADED | {2000}
    for n, command in enumerate(["watch", "multi", "exec", "info"], 2001):
        redis.client.execute_command("ACL", "SETUSER", "default", "+@all", f"-{command}")
        read(db)
        crawler.add(*urls(n, n))
        add(db, [n + 100])
        expected = LOADED | set(range(2000, n + 1)) | set(range(2101, n + 101))
        assert read(db)[0] == read(db)[0] == expected
        assert crawler.has(*urls(n + 100, n + 100))


@pytest.mark.parametrize("kind", ["classic", "keyed"])
def test_a_sessions_own_commits_keep_a_watched_copy_good(db, size, elsewhere):
    read(db)
    added = set()
    for numbers in ([2000], range(2100, 2300), range(2900, 3400)):
        db.run(f"INSERT INTO f SELECT {URL} FROM unnest(%s::int[]) n", list(numbers))
        added |= {n for n in numbers if n <= NUMBERS}
        assert read(db) == (LOADED | added, 0)
    assert read(elsewhere)[0] == LOADED | added


@pytest.mark.parametrize("kind", ["classic"])
@pytest.mark.parametrize("order", ["ow", "wo", "owo", "oowoo"])
@pytest.mark.parametrize("writer", ["crawler", "session", "restore"])
def test_own_commits_hide_no_other_write(db, redis, size, order, writer):
    """`o` is a commit of the session that watches, and `w` the other write."""
    crawler = Crawler(redis.client, "f", blocks=2, bits=24)
    crawler.add(*urls(2500, 2500))
    dumps = {key: redis.client.dump(key) for key in ("f0", "f1")}
    model = read(db)[0]
    for n, step in enumerate(order, 2000):
        if step == "o":
            add(db, [n])
        elif writer == "crawler":
            crawler.add(*urls(n, n))
        elif writer == "session":
            with db.another() as other:
                add(other, [n])
        else:
            restore(redis, dumps)
        model = LOADED | {2500} if (step, writer) == ("w", "restore") else model | {n}
    assert read(db)[0] == model


@pytest.mark.parametrize("step", [SEEN, "INSERT INTO f VALUES ('https://example.org/2')"],
                         ids=["look-ups", "commit"])
def test_a_write_between_exec_and_watch_is_seen(db, redis, step):
    with FaultProxy(redis.port) as proxy:
        db.run("CREATE SERVER slow FOREIGN DATA WRAPPER bloomredis OPTIONS (url %s)", proxy.url)
        crawler = Crawler(redis.client, "f", bits=25).create(db, "f", "slow")
        crawler.add(*urls(1, 1))
        db.run(COPY_AT_ONCE)
        read(db)
        gap = proxy.inject(Fault("stall", b"WATCH", side="request"))
        running = db.start(step)
        assert gap.struck.wait(60)
        crawler.add(*urls(3, 3))
        gap.release()
        running.result(60)
        assert read(db)[0] == ({1, 3} if step == SEEN else {1, 2, 3})
        db.run("SELECT bf_drop('f')")


def test_a_watch_that_is_cut_while_another_node_is_asked_is_not_trusted(db):
    with Cluster() as cluster, FaultProxy(0) as proxy:
        key = next(key for key in "fghijklmn"
                   if cluster.owner(f"{key}0") is not cluster.owner(f"{key}1"))
        first, second = cluster.owner(f"{key}0"), cluster.owner(f"{key}1")
        proxy.target = first.port
        first.client.config_set("cluster-announce-port", proxy.port)
        announced = f":{proxy.port}@".encode()
        wait_until(lambda: announced in second.client.execute_command("CLUSTER", "NODES"),
                   "the proxy to be announced")
        db.run("CREATE SERVER nodes FOREIGN DATA WRAPPER bloomredis OPTIONS (url %s)", second.url)
        crawler = Crawler(second.client, key, blocks=2, bits=24).create(db, "f", "nodes")
        late = next(n for n in range(101, 200) if crawler.locate(urls(n, n)[0])[0] == f"{key}1")
        add(db, range(1, 101))
        db.run(COPY_AT_ONCE)
        read(db)
        assert read(db)[1] == 0
        crawler.add(*urls(late, late))
        pause = proxy.inject(Fault("stall", b"EXEC"))
        running = db.start(SEEN)
        assert pause.struck.wait(60)
        (watcher,) = [client for client in second.client.client_list() if "d" in client["flags"]]
        second.client.client_kill(watcher["addr"])
        pause.release()
        assert (late,) in running.result(60)
        db.run("SELECT bf_drop('f')")


@pytest.mark.parametrize("kind", ["classic"])
def test_readers_see_every_commit_of_a_writer_that_keeps_the_copy_good(db, size):
    writer = db.another()
    db.run("CREATE TABLE done (n int)")
    read(db)
    writing = writer.start(f"""DO $$ BEGIN FOR n IN 2000..2300 LOOP
        INSERT INTO f SELECT {URL}; INSERT INTO done VALUES (n); COMMIT; END LOOP; END $$""")
    last = 0
    while last < 2300 and not (writing.done() and writing.exception()):
        last = db.value("SELECT coalesce(max(n), 0) FROM done")
        assert LOADED | set(range(2000, last)) <= read(db)[0] <= LOADED | set(range(2000, 2301))
    writing.result(60)


@pytest.mark.parametrize("kind, count", [("sized", 100), ("sized", 1000), ("classic", 1000)])
def test_a_run_of_statements_comes_to_have_a_copy(db, size, count):
    db.run("RESET bloomredis.copy_cost")
    query = SEEN.replace(str(NUMBERS), str(count))
    answers = (read(db, query) for _ in range(3000))
    seen, copied = next(answer for answer in answers if answer != (set(range(1, count + 1)), 0))
    assert seen == set(range(1, count + 1)) and copied >= size * 0.9


@pytest.mark.parametrize("kind", ["classic"])
def test_a_run_of_inserts_of_new_values_makes_no_copy(db, size):
    db.run("RESET bloomredis.copy_cost")
    with counting(db) as change:
        for first in range(2000, 32000, 500):
            assert all(db.value("SELECT bf_insert_many('f', %s)", urls(first, first + 499)))
    assert change["bytes_copied"] == 0


@pytest.mark.parametrize("kind", ["classic"])
def test_a_new_session_uses_a_copy_that_was_checked_while_it_watched(db, redis, size):
    read(db)
    with db.another() as new:
        new.run("SET bloomredis.copy_cost = 1")
        assert all(new.value("SELECT bf_exists_many('f', %s)", urls(1, 400)))
        assert new.stats()["bytes_copied"] == 0
        assert read(db) == (LOADED, 0)
        new.run(COPY_AT_ONCE)
        assert read(new) == (LOADED, 0)


def snapshots_with_equal_counts(db, redis, writer):
    """Two states of Redis, each with one more value, whose keys have as many bits and writes."""
    def dump():
        return {key: redis.client.dump(key) for key in keys}

    def counts():
        return tuple((redis.client.bitcount(key, 0, -13), redis.client.getrange(key, -12, -9))
                     for key in keys)

    keys = [key for key in redis.client.keys() if redis.client.type(key) == b"string"
            and redis.client.strlen(key) > 10000]
    base, found = dump(), {}
    for n in range(2000, 2100):
        add(writer, [n])
        if counts() in found:
            return found[counts()], (n, dump())
        found[counts()] = (n, dump())
        restore(redis, base)
    raise AssertionError("no two values gave the same counts")


def restore(redis, dumps):
    for key, dump in dumps.items():
        redis.client.restore(key, 0, dump, replace=True)


@both_stores
def test_a_restore_that_leaves_as_many_bits_is_seen(db, redis, size, elsewhere):
    for n, dumps in snapshots_with_equal_counts(db, redis, elsewhere) * 2:
        restore(redis, dumps)
        assert read(db)[0] == LOADED | {n}


@pytest.mark.parametrize("lost", [1, 3000], ids=["a value", "a seal"])
def test_a_commit_does_not_take_the_copys_word_for_what_redis_has_lost(db, redis, lost):
    """By the copy, the first layer needs no write: it has the value, or is sealed."""
    db.run(f"SELECT bf_create('f', 1000); {COPY_AT_ONCE}")
    dumps = {key: redis.client.dump(key) for key in redis.client.keys()
             if redis.client.type(key) == b"string" and redis.client.strlen(key) > 1000}
    add(db, range(1, lost + 1))
    assert read(db)[0] == set(range(1, lost + 1))
    restore(redis, dumps)
    db.run(NO_COPY)
    value = urls(1, 1)[0] if lost == 1 else "new"
    assert db.value("SELECT bf_insert('f', %s)", value)
    assert not db.value("SELECT bf_claim('f', %s)", value)


@both_stores
def test_a_restart_from_an_older_snapshot_is_seen(db, redis, size):
    redis.client.save()
    add(db, range(2000, 2100))
    assert len(read(db)[0]) == 1100
    redis.kill()
    redis.start()
    with db.another() as writer:
        add(writer, range(2500, 2600))
    assert read(db)[0] == LOADED | set(range(2500, 2600))


@both_stores
def test_past_the_cap_the_copy_is_a_file(db, postgres, size):
    before = files(postgres)
    db.run("SET bloomredis.cache_size = '1MB'")
    assert read(db)[1] >= size * 0.9 and read(db) == (LOADED, 0)
    (made,) = files(postgres) - before
    assert size * 0.9 < made.stat().st_size < size * 1.1
    db.run("TRUNCATE f")
    assert not made.exists()


@both_stores
def test_with_no_room_a_statement_reads_ahead(db, postgres, size):
    before = files(postgres)
    db.run("SET bloomredis.cache_size = '1MB'; SET temp_file_limit = '2MB'")
    with counting(db) as change:
        assert set(db.column(SEEN)) == LOADED
    assert change["bytes_copied"] == 0 and change["round_trips"] < 30
    assert files(postgres) == before


def test_all_files_together_stay_within_the_limit(db, postgres, size):
    db.run(f"SET bloomredis.cache_size = '1MB'; SET temp_file_limit = {size * 3 // 2 // 1024};"
           f" SELECT {creating('sized', 'g')}")
    for _ in range(2):
        assert read(db)[0] == LOADED
        seen, copied = read(db, SEEN.replace("'f'", "'g'"))
        assert seen == set() and copied >= size * 0.9
        assert sum(file.stat().st_size for file in files(postgres)) < size * 1.5


@both_stores
@pytest.mark.parametrize("copy_cost", [0, 1000])
def test_a_denied_login_gets_no_answer_that_another_has_read(db, redis, size, copy_cost):
    role = f"guest_{db.database}"
    redis.client.execute_command("ACL", "SETUSER", "guest", "on", ">pw", "~other*", "+@all")
    db.run(f"""
        CREATE ROLE {role}; GRANT SELECT ON f TO {role};
        CREATE USER MAPPING FOR {role} SERVER bf_server OPTIONS (username 'guest', password 'pw');
        CREATE FUNCTION known(url text) RETURNS boolean SECURITY DEFINER LANGUAGE plpgsql
            AS $$ BEGIN RETURN bf_exists('f', url); END $$""")
    read(db)
    db.run(f"SET bloomredis.copy_cost = {copy_cost}; SET ROLE {role}")
    assert db.value("SELECT count(*) FROM generate_series(1, 2000) n"
                    f" WHERE known({URL})") == 1000
    for query in (SEEN, "SELECT known('x'), bf_exists('f', 'x')",
                  f"SELECT known({URL}), CASE WHEN n > 500 THEN bf_exists('f', {URL}) END"
                  " FROM generate_series(1, 600) n"):
        assert "NOPERM" in refused(db, "28000", query)


@both_stores
def test_parallel_workers_see_each_write_and_share_the_reading(db, size, elsewhere):
    db.run(f"CREATE TABLE numbers AS SELECT n, {URL} url FROM generate_series(1, {NUMBERS}) n;"
           f" {PARALLEL}")
    query = "SELECT n FROM numbers WHERE bf_exists('f', url)"
    for n, leader_takes_part in enumerate(["on", "on", "off", "off"], 2000):
        db.run(f"SET parallel_leader_participation = {leader_takes_part}")
        add(elsewhere, [n])
        assert read(db, query)[0] == LOADED | set(range(2000, n + 1))

    # The leader looks a value up before it starts the workers, so they have nothing to check.
    db.run("SET parallel_leader_participation = off")
    both = f"SELECT bf_exists('f', 'x'); {query}"
    read(db, both)
    assert read(db, both) == (LOADED | set(range(2000, 2004)), 0)


@every_kind
def test_random_changes_against_a_set(db, size, elsewhere, kind):
    chance = random.Random(14)
    model = set(LOADED)
    second = db.another()
    second.run(f"{COPY_AT_ONCE}; SET bloomredis.cache_size = '1MB'")
    for _ in range(25):
        session = chance.choice([db, second, elsewhere])
        numbers = set(chance.sample(range(1, NUMBERS + 1), chance.choice([1, 20, 400])))
        action = chance.choice(["insert"] * 3 + ["claim", "roll back", "take away", "nothing"])
        if action == "take away" and kind == "counting":
            add(session, numbers & model, "bf_remove")
            model -= numbers
        elif action == "take away":
            db.run("TRUNCATE f")
            model = set()
        elif action == "roll back":
            session.run("BEGIN")
            add(session, numbers)
            assert read(session)[0] == model | numbers
            session.run("ROLLBACK")
        elif action != "nothing":
            add(session, numbers - model, f"bf_{action}")
            model |= numbers
        assert read(chance.choice([db, second]))[0] == model, action
