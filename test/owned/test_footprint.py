"""What owned filters take from a server that has many of them, or many writers."""

from pathlib import Path

from filters import info
from harness import Postgres, wait_until
from owned import create, insert, members, numbers, wait_until_blocked
from publishing import WORKERS, wait_for_copy

POSTGRES_SETTINGS = {"max_connections": 60}


def test_a_small_filter_grows_to_a_million_in_three_layers(db):
    create(db, 4096)
    insert(db, 1, 20)
    assert info(db)["bytes"] < 40000
    assert insert(db, 21, 100000) == 99980
    grown = info(db)
    assert grown["layers"] == 3 and grown["current_error_rate"] < 1e-9
    assert members(db, 110000) == numbers(1, 100000)


def test_many_small_guards_need_no_worker_and_no_attention(db, redis):
    """There are more of them than PostgreSQL has segments of shared memory to spare."""
    for n in range(100):
        db.run(f"CREATE TABLE t{n} (k text); SELECT bf_unique('t{n}', 'k');"
               f" INSERT INTO t{n} SELECT generate_series(1, 20)")
    assert db.value("SELECT bytes FROM bf_info('t0_seen')") < 40000
    assert db.rows("SELECT state, count(*) FROM bf_status WHERE kind = 'owned' GROUP BY 1"
                   ) == [("ok", 100)]
    assert not db.rows(f"{WORKERS} AND datname = current_database()")
    assert redis.client.keys() == []


def test_ddl_on_other_tables_reads_no_filter(db):
    db.run("SELECT bf_create_owned('f' || n, 100) FROM generate_series(1, 5) n")
    db.run("CREATE TABLE warm (); DROP TABLE warm")
    scans = "SELECT seq_scan + idx_scan FROM pg_stat_xact_all_tables WHERE relname = %s"
    db.run("BEGIN")
    before = db.value(scans, "pg_foreign_table")
    db.run("CREATE TABLE t (a int); ALTER TABLE t ADD b int; ALTER TABLE t RENAME TO u;"
           " DROP TABLE u")
    assert db.value(scans, "pg_foreign_table") == before


def test_many_open_writers_share_the_table_of_values_in_flight(db):
    """Together they have more values than its first part takes, and none needs a set of its own."""
    create(db, 1e6)
    writers = [db.another() for _ in range(15)]
    for number, writer in enumerate(writers):
        writer.run("BEGIN")
        assert insert(writer, number * 10000 + 1, number * 10000 + 10000) == 10000
    assert "pgsql_tmp_bloomredis" not in Path(f"/proc/{writers[-1].pid}/maps").read_text()

    latecomer = db.another()
    overlap = latecomer.start("SELECT count(*) FROM generate_series(130001, 150000, 7) n"
                              " WHERE bf_insert('seen', n::text)")
    wait_until_blocked(db, latecomer)
    writers[-1].run("ROLLBACK")
    for writer in writers[:-1]:
        writer.run("COMMIT")
    assert overlap.result(30) == [(len(range(140004, 150001, 7)),)]
    assert members(db, 150000) == numbers(1, 140000) | set(range(140004, 150001, 7))


def test_busy_databases_take_turns_in_two_processes(redis):
    with Postgres(redis.url) as server:
        admin = server.connect()
        sessions = []
        for number in range(4):
            admin.run(f"CREATE DATABASE d{number}")
            sessions.append(server.connect(f"d{number}"))
            sessions[-1].run("CREATE EXTENSION bloomredis")
            create(sessions[-1], 1000, f"key => 'k{number}'")
        counts = []

        def write():
            for session in sessions:
                insert(session, len(counts) + 1, len(counts) + 1)
            counts.append(len(admin.rows(WORKERS)))
            return len(counts) >= 50 and len(redis.client.keys("k?")) == 4

        wait_until(write, "each database's turn")
        # A worker that leaves starts its successor, so the two can overlap for a moment.
        assert sum(count > 2 for count in counts) <= len(counts) / 5
        for number, session in enumerate(sessions):
            wait_for_copy(redis.client, numbers(1, len(counts)), f"k{number}")
            assert session.value("SELECT publisher FROM bf_status WHERE kind = 'owned'") == "worker"
