"""pg_partman, pg_repack, Alembic, cleaners, schema cloners and standbys on guarded tables."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy
from alembic.autogenerate import produce_migrations, render_python_code
from alembic.migration import MigrationContext
from alembic.operations import Operations

from checks import refused
from guarded import EXACT, FREED, PARTITIONED, following, guard, insert
from harness import Postgres, wait_until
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


@following
def test_alembics_generated_migration_is_refused_or_harmless(db, postgres, kind, mode):
    """The models know nothing of the guard's tables, so Alembic drops them."""
    def migrate(**options):
        with engine.begin() as connection:
            context = MigrationContext.configure(connection, opts=options)
            code = render_python_code(produce_migrations(context, models).upgrade_ops)
            exec(f"if True:\n    {code}", {"op": Operations(context), "sa": sqlalchemy})

    db.run("CREATE TABLE t (k text, p int); CREATE INDEX ix_t_k ON t (k)")
    guard(db, mode)
    insert(db, "stays", "goes")
    db.run("DELETE FROM t WHERE k = 'goes'")
    models = sqlalchemy.MetaData()
    sqlalchemy.Table("t", models, sqlalchemy.Column("k", sqlalchemy.Text, index=True),
                     *(sqlalchemy.Column(name, sqlalchemy.Integer) for name in "pq"))
    engine = sqlalchemy.create_engine(
        f"postgresql://postgres@/{db.database}", poolclass=sqlalchemy.pool.NullPool,
        connect_args={"host": postgres.host, "port": postgres.port})
    if (kind, mode) != ("shared", EXACT):
        with pytest.raises(sqlalchemy.exc.InternalError, match="cannot drop"):
            migrate()
        migrate(include_name=lambda name, *_: "_seen_" not in (name or ""))
    else:
        migrate()
    assert db.rows("SELECT q FROM t") == [(None,)]
    assert insert(db.another(), "stays", "goes", "new", "new") == ["goes", "new"]


@pytest.mark.parametrize("cleaner", [
    "DELETE FROM {0}", "TRUNCATE {0}",
    "ALTER TABLE {0} DISABLE TRIGGER ALL; DELETE FROM {0}; ALTER TABLE {0} ENABLE TRIGGER ALL",
], ids=["delete", "truncate", "disabled triggers"])
def test_a_cleaner_empties_every_table(db, kind, cleaner):
    db.run(PARTITIONED)
    guard(db, FREED)
    for order in "ASC", "DESC", "ASC":
        assert insert(db, "a", "b", "a") == ["a", "b"]
        db.run("DELETE FROM t WHERE k = 'b'")
        for table in db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
                               f" ORDER BY 1 {order}"):
            db.run(cleaner.format(table))
    assert insert(db, "a", "b", "a") == ["a", "b"]


def test_fixtures_are_loaded_with_every_trigger_disabled(db, kind):
    db.run("CREATE TABLE t (k text, p int)")
    guard(db)
    tables = db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    for _ in range(2):
        for command in ("ALTER TABLE {} DISABLE TRIGGER ALL", "DELETE FROM {}"):
            db.run("; ".join(map(command.format, tables)))
        insert(db, "fixture")
        db.run("; ".join(map("ALTER TABLE {} ENABLE TRIGGER ALL".format, tables)))
        assert insert(db, "fixture", "a", "a") == ["a"]


@pytest.mark.parametrize("renames", ["app.t ", "app."], ids=["the table", "every name"])
def test_a_schema_cloner_is_told_to_set_up_a_guard(db, kind, renames):
    db.run("CREATE SCHEMA app; CREATE TABLE app.t (k text)")
    guard(db, table="app.t")
    db.run("CREATE SCHEMA copy")
    for table in db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'app'"):
        db.run(f"CREATE TABLE copy.{table} (LIKE app.{table} INCLUDING ALL)")
    for trigger in db.column("SELECT pg_get_triggerdef(oid) FROM pg_trigger"
                             " WHERE tgrelid = 'app.t'::regclass"):
        assert "SELECT bf_unique('copy.t'" in refused(
            db, "42P01" if renames == "app." else "55006",
            trigger.replace(renames, renames.replace("app", "copy")))
    guard(db, table="copy.t")
    assert [db.run(f"INSERT INTO {schema}.t VALUES ('a'), ('a')")
            for schema in ("app", "copy")] == [1, 1]


@pytest.mark.parametrize("mode", [FREED, EXACT], ids=["freed", "exact"])
def test_a_standby_under_load_knows_every_row_that_it_shows(db, postgres, mode):
    def write():
        with db.another() as writer:
            for n in range(0, 6000, 100):
                assert writer.run("INSERT INTO t SELECT generate_series(%s, %s)", n, n + 99) == 100
                writer.run("DELETE FROM t WHERE k BETWEEN %s AND %s", n + 10, n + 19)
                assert writer.run("INSERT INTO t SELECT generate_series(%s, %s)", n, n + 14) == 5
                if n % 2000 == 1000:
                    writer.run("CALL bf_rebuild('t_seen')")

    db.run("CREATE TABLE t (k int)")
    guard(db, mode)
    with Postgres(primary=postgres, settings={"hot_standby_feedback": "on"}) as standby:
        reader = standby.connect(db.database)
        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(write)
            while not writing.done():
                assert reader.row("SELECT * FROM bf_verify('t_seen')")[1:] == (0, 0)
            writing.result()
        wait_until(lambda: reader.value("SELECT count(*) FROM t") == 5700, "the standby")
        assert reader.value("SELECT pg_promote()")
        assert reader.run("INSERT INTO t SELECT generate_series(0, 5999)") == 300
