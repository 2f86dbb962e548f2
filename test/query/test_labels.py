"""The functions are labelled so that no plan skips, repeats or moves a call; dumps keep filters."""

from checks import URL, data_keys, urls


def test_volatility_and_parallel_labels(db):
    assert db.rows("SELECT proname::text, provolatile, proparallel, count(*) FROM pg_proc"
                   " WHERE proname IN ('bf_exists', 'bf_insert', 'bf_claim')"
                   " GROUP BY 1, 2, 3 ORDER BY 1") == [
        ("bf_claim", "v", "u", 4), ("bf_exists", "v", "s", 4), ("bf_insert", "v", "u", 4)]


def test_parallel_plan_sees_waiting_inserts(db, crawler):
    db.run("CREATE TABLE numbers AS SELECT generate_series(1, 3000) n; ANALYZE numbers;"
           " SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;"
           " SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off")
    crawler.add(*urls(1, 100))
    db.run(f"BEGIN; SELECT bf_insert('seen', {URL}) FROM generate_series(101, 200) n")
    query = f"SELECT n, bf_exists('seen', {URL}) FROM numbers WHERE md5(n::text) <> ''"
    assert "Gather" in "".join(db.column(f"EXPLAIN {query}"))
    assert sorted(n for n, seen in db.rows(query) if seen) == list(range(1, 201))
    assert db.value(f"SELECT count(*) FROM numbers WHERE bf_exists('seen', {URL})") == 200


def test_prepared_constant_is_asked_each_time(db, crawler):
    db.run("SET plan_cache_mode = force_generic_plan;"
           " PREPARE ask AS SELECT bf_exists('seen', 'x')")
    assert not db.value("EXECUTE ask")
    db.run("SELECT bf_insert('seen', 'x')")
    assert db.value("EXECUTE ask")


def test_explain_sends_nothing(db, crawler, proxy):
    db.run("CREATE TABLE pages (url text)")
    for function in ("bf_exists", "bf_insert", "bf_claim"):
        db.run(f"EXPLAIN SELECT {function}('seen', 'x') FROM pages WHERE {function}(url)")
    assert proxy.requests == []


def test_marking_comes_after_the_other_conditions(db, crawler):
    for function, first in (("bf_insert", 1), ("bf_claim", 101)):
        db.run(f"SELECT n FROM generate_series({first}, {first + 99}) n"
               f" WHERE {function}('seen', {URL}) AND md5(n::text) <> '' AND n % 10 = 0")
    assert crawler.has_each(urls(1, 200)) == [n % 10 == 0 for n in range(1, 201)]


def test_dump_and_restore(db, postgres, redis, crawler):
    crawler.add("old")
    db.run("""
        CREATE ROLE restored_etl LOGIN;
        CREATE TABLE pages (url text);
        CREATE TRIGGER dedup BEFORE INSERT ON pages FOR EACH ROW
            EXECUTE FUNCTION bf_dedup('public.seen', 'url');
        GRANT SELECT, INSERT ON seen, pages, bf_default TO restored_etl;
        INSERT INTO pages VALUES ('stored')""")
    db.run("CREATE DATABASE restored")
    db.run("ALTER DATABASE restored SET bloomredis.url = %s", redis.url)
    before = redis.client.get("seen0")
    postgres.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", database="restored",
                 stdin=postgres.run("pg_dump", database=db.database))
    assert data_keys(redis.client) == [b"seen0"] and redis.client.get("seen0") == before

    postgres.connect("restored").run("SELECT bf_accept('seen')")
    etl = postgres.connect("restored", user="restored_etl")
    etl.run("INSERT INTO pages VALUES ('old'), ('stored'), ('new')")
    assert etl.column("SELECT url FROM pages") == ["stored", "new"]
    assert not etl.value("SELECT bf_exists('x')")
