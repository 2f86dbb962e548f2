"""Hand-written triggers on a subscriber of logical replication."""

import pytest

from harness import wait_until

POSTGRES_SETTINGS = {"wal_level": "logical"}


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
