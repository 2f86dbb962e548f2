"""pg_partman and pg_repack on tables that bf_unique guards."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from guarded import guard
from owned import reload

pytestmark = pytest.mark.once

# The keys from 1 to 100, spread over the last ten days.
LOAD = "INSERT INTO t SELECT n, current_date - (n - 1) / 10 FROM generate_series(1, 100) n"


def install(db, name, version=""):
    if not db.rows("SELECT FROM pg_available_extensions WHERE name = %s AND default_version ^@ %s",
                   name, version):
        pytest.skip(f"{name} {version} is not installed for this PostgreSQL")
    db.run(f"CREATE EXTENSION {name}")


@pytest.mark.parametrize("retired", ["dropped", "detached", "archived"])
@pytest.mark.parametrize("exact", [False, True])
def test_pg_partman_with_retention(db, exact, retired):
    install(db, "pg_partman", "4.")
    db.run("""CREATE TABLE t (k int, day date NOT NULL) PARTITION BY RANGE (day);
        CREATE INDEX ON t (k); CREATE SCHEMA archive;
        SELECT create_parent('public.t', 'day', 'native', 'daily', p_premake => 1,
                             p_start_partition => (current_date - 6)::text)""")
    guard(db, f"exact => {exact}")
    assert db.run(LOAD) == 100
    assert db.value("SELECT count(*) FROM t_default") == 30
    db.run("CALL partition_data_proc('public.t', p_wait => 0, p_quiet => true)")
    assert db.row("SELECT count(*), (SELECT count(*) FROM t_default) FROM t") == (100, 0)

    db.run("UPDATE part_config SET retention = '4 days', premake = 4, retention_keep_table = %s,"
           " retention_schema = %s", retired != "dropped",
           "archive" if retired == "archived" else None)
    oldest = db.value("SELECT tableoid FROM t WHERE k = 100")
    db.run("CALL run_maintenance_proc()")
    assert db.column("SELECT k FROM t ORDER BY 1") == list(range(1, 51))

    # These go to the partitions that are still there, and to those that were just made.
    again = "INSERT INTO t SELECT n, current_date + n % 5 FROM generate_series(1, 110) n"
    assert [db.run(again), db.run(again)] == [60, 0]
    assert db.value("SELECT count(*) FROM t_default") == 0
    if retired != "dropped":
        name = db.value("SELECT %s::regclass::text", oldest)
        assert db.run(f"INSERT INTO {name} TABLE {name}") == 10
        db.run(f"DROP TABLE {name}")
    assert db.value("SELECT rows_unmarked FROM bf_verify('t_seen')") == 0
    assert db.value("SELECT state FROM bf_status WHERE relation = 't'::regclass") == "ok"


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("partitioned", [False, True])
def test_pg_repack_of_the_whole_database_under_a_writer(db, postgres, exact, partitioned):
    def repack():
        for options in ([], ["--only-indexes", "--table=t_seen_storage"]):
            postgres.run("pg_repack", "--no-kill-backend", *options, database=db.database)

    def files():
        return set(db.column("SELECT DISTINCT pg_relation_filenode(tableoid) FROM t"))

    install(db, "pg_repack")
    db.run("CREATE TABLE t (id serial PRIMARY KEY, k int)" + partitioned * """
        PARTITION BY HASH (id);
        CREATE TABLE even PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1)""")
    db.run("CREATE INDEX ON t (k); INSERT INTO t (k) SELECT generate_series(1, 1000)")
    guard(db, f"exact => {exact}, rejects => 'rejects'")
    old_files = files()

    with ThreadPoolExecutor(1) as pool:
        repacking = pool.submit(repack)
        for last in itertools.count(1001):
            assert db.run("INSERT INTO t (k) VALUES (%s), (%s)", last - 1, last) == 1
            if repacking.done():
                break
        repacking.result()

    assert not files() & old_files
    assert db.column("SELECT k FROM t ORDER BY 1") == list(range(1, last + 1))
    assert db.value("SELECT count(*) FROM rejects") == last - 1000
    reload(db, "t_seen")
    assert db.row("SELECT * FROM bf_verify('t_seen')") == (last, 0, 0)
    assert db.run("INSERT INTO t (k) SELECT generate_series(1, %s)", last + 5) == 5
