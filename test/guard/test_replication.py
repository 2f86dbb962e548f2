"""Guards and hand-written triggers on a subscriber of logical replication."""

import pytest

from guarded import version
from harness import wait_until

POSTGRES_SETTINGS = {"wal_level": "logical", "max_prepared_transactions": 2}


@pytest.fixture
def publish(db, new_database, postgres):
    """Has `db` follow the table pages of a second database, and returns a way to change that."""
    publisher = new_database()
    publisher.run("CREATE TABLE pages (id int, url text, day int, PRIMARY KEY (id, day));"
                  " CREATE TABLE progress (); CREATE PUBLICATION everything FOR ALL TABLES")
    publisher.run("SELECT pg_create_logical_replication_slot('follower', 'pgoutput')")
    db.run("""CREATE TABLE progress ();
              CREATE TABLE pages (id int, url text, day int, PRIMARY KEY (id, day))
              PARTITION BY LIST (day);
              CREATE TABLE first PARTITION OF pages FOR VALUES IN (1);
              CREATE TABLE second PARTITION OF pages FOR VALUES IN (2);
              SELECT bf_create('pages_seen', 100);
              CREATE TRIGGER dedup BEFORE INSERT OR UPDATE OR DELETE ON pages
              FOR EACH ROW EXECUTE FUNCTION bf_dedup('pages_seen', 'url')""")
    db.run("CREATE SUBSCRIPTION follower CONNECTION %s PUBLICATION everything"
           " WITH (create_slot = false, copy_data = false)", publisher.connection.dsn)

    def change(statement):
        publisher.run(f"{statement}; INSERT INTO progress DEFAULT VALUES")
        wait_until(lambda: db.run("DELETE FROM progress"), "the subscriber to catch up")

    yield change
    db.run("DROP SUBSCRIPTION follower")


def test_replicated_rows_bypass_the_trigger(db, publish):
    publish("INSERT INTO pages VALUES (1, 'a', 1), (2, 'a', 2)")
    assert db.row("SELECT count(*), bf_exists('pages_seen', 'a') FROM pages") == (2, False)


def test_trigger_enabled_always_skips_duplicates_and_keeps_moved_rows(db, publish):
    db.run("ALTER TABLE first ENABLE ALWAYS TRIGGER dedup;"
           " ALTER TABLE second ENABLE ALWAYS TRIGGER dedup")
    publish("INSERT INTO pages VALUES (1, 'a', 1), (2, 'a', 2), (3, 'b', 2)")
    publish("UPDATE pages SET day = 3 - day WHERE id <> 2; INSERT INTO pages VALUES (4, 'b', 2)")
    assert db.rows("SELECT id, day FROM pages ORDER BY id") == [(1, 2), (3, 1)]


@pytest.mark.parametrize("set_up", ["bf_unique", "bf_dedup_table"])
def test_a_subscriber_to_all_tables_needs_the_same_guard(db, new_database, set_up):
    publisher = new_database()
    for side in publisher, db:
        side.run("CREATE TABLE t (k text PRIMARY KEY)")
    publisher.run(f"SELECT {set_up}('t', 'k'); CREATE PUBLICATION everything FOR ALL TABLES")
    publisher.run("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", db.database)
    subscribe = ("CREATE SUBSCRIPTION follower CONNECTION %s PUBLICATION everything WITH"
                 f" (create_slot = false, copy_data = false, slot_name = {db.database})")
    error = db.another().error(subscribe, publisher.connection.dsn)
    assert "t_seen_" in error.diag.message_primary
    assert "set up the same one here" in error.diag.message_hint
    db.run(f"SELECT {set_up}('t', 'k')")
    db.run(subscribe, publisher.connection.dsn)
    try:
        assert db.error("TABLE no_storage").diag.message_hint is None
        publisher.run("INSERT INTO t VALUES ('a'), ('b')")
        publisher.run("DELETE FROM t WHERE k = 'b'")
        publisher.run("INSERT INTO t VALUES ('c')")
        wait_until(lambda: db.rows("SELECT FROM t WHERE k = 'c'"), "the rows to arrive")
        assert db.column("INSERT INTO t VALUES ('a'), ('b'), ('c') RETURNING k") == ["b"]
        publisher.run("SELECT bf_create_owned('later', 100)")
        assert "list of tables" in db.error(
            "ALTER SUBSCRIPTION follower REFRESH PUBLICATION").diag.message_hint
    finally:
        db.run("DROP SUBSCRIPTION follower")


@pytest.mark.parametrize("set_up", ["bf_unique", "bf_dedup_table"])
def test_a_subscription_with_two_phase_is_told_the_remedy(db, new_database, postgres, set_up):
    if version(db) < 15:
        pytest.skip("two_phase came with PostgreSQL 15")
    publisher = new_database()
    publisher.run("CREATE TABLE t (k text); CREATE PUBLICATION everything FOR TABLE t")
    publisher.run("SELECT pg_create_logical_replication_slot(%s, 'pgoutput', false, true)",
                  db.database)
    db.run(f"CREATE TABLE t (k text); SELECT {set_up}('t', 'k')")
    db.run("CREATE SUBSCRIPTION follower CONNECTION %s PUBLICATION everything WITH (two_phase,"
           f" create_slot = false, copy_data = false, slot_name = {db.database})",
           publisher.connection.dsn)
    hint = "A subscription with two_phase cannot write to a guarded table"
    before = postgres.log().count(hint)
    try:
        publisher.run("BEGIN; INSERT INTO t VALUES ('a'); PREPARE TRANSACTION 'p'")
        publisher.run("COMMIT PREPARED 'p'")
        wait_until(lambda: postgres.log().count(hint) > before, "the hint")
        assert not db.rows("TABLE t")
    finally:
        db.run("DROP SUBSCRIPTION follower")
