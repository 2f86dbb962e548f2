"""Values from before a TRUNCATE never come back unnoticed, from Redis or from a session."""

import pytest

from checks import refused
from filters import CREATE_SEEN, found, load
from harness import Fault

# What only the write after a commit sends, in any layout.
WRITES = {"sized": b"local k, call", "classic": b"SET\r\n$2\r\nu1", "keyed": b"SET\r\n$2\r\nu1"}

OTHER_TABLE = {
    "sized": "SELECT bf_attach('other', 'seen')",
    "classic": "SELECT bf_create_classic('other', 'seen', blocks => 2, bits => 24)",
    "keyed": "SELECT bf_create_keyed('other', 'seen', 100000, 1e-9)",
}


def go_back_after(db, redis, *statements):
    """Redis returns to the moment before the statements."""
    redis.client.save()
    for statement in statements:
        db.run(statement)
    redis.restart()


@pytest.mark.parametrize("copy_cost", [0, 1])
@pytest.mark.parametrize("layout", CREATE_SEEN)
def test_a_snapshot_from_before_a_truncate_is_an_error(db, redis, layout, copy_cost):
    db.run(f"{CREATE_SEEN[layout]}; SET bloomredis.copy_cost = {copy_cost}")
    db.run("TRUNCATE seen; INSERT INTO seen VALUES ('a')")
    go_back_after(db, redis, "TRUNCATE seen", "TRUNCATE seen", "SELECT bf_exists('seen', 'a')")

    for use in ("SELECT bf_insert('seen', 'a')", "SELECT bf_claim('seen', 'b')",
                "INSERT INTO seen VALUES ('c')", "SELECT bf_export('seen')"):
        assert "has since replaced" in refused(db, "55000", use)
    refused(db.another(), "55000", "SELECT bf_exists('seen', 'a')")

    db.run("TRUNCATE seen")
    assert db.value("SELECT bf_insert('seen', 'a')")


def test_a_guarded_table_is_not_reloaded_against_old_values(db, redis):
    reload = "INSERT INTO t SELECT generate_series(1, 100)"
    db.run(f"CREATE TABLE t (k text); SELECT bf_dedup_table('t', 'k'); {reload}")
    go_back_after(db, redis, "TRUNCATE t, t_seen")
    refused(db, "55000", reload)

    db.run("ALTER FOREIGN TABLE t_seen OPTIONS (SET on_error 'pass')")
    assert db.run(reload) == 100


def test_the_hint_names_the_filter_with_its_present_schema(db, redis):
    db.run("CREATE SCHEMA old; SELECT bf_create('old.seen', 100)")
    go_back_after(db, redis, "TRUNCATE old.seen", "SELECT bf_exists('old.seen', 'a')",
                  "ALTER SCHEMA old RENAME TO moved")
    assert "TRUNCATE moved.seen;" in refused(db, "55000", "SELECT bf_exists('moved.seen', 'a')")
    redis.client.flushall()
    assert "TRUNCATE moved.seen;" in refused(db, "55000", "SELECT bf_exists('moved.seen', 'a')")


def test_a_snapshot_from_before_a_drop_is_an_error(db, redis):
    db.run(CREATE_SEEN["sized"])
    go_back_after(db, redis, "SELECT pg_sleep(0.02), bf_drop('seen')", CREATE_SEEN["sized"])
    refused(db, "55000", "SELECT bf_exists('seen', 'a')")


def test_a_generation_with_a_random_number_is_remembered(db, redis):
    db.run(CREATE_SEEN["sized"])
    lines = redis.client.get("seen").split(b"\n")
    redis.client.set("seen", b"\n".join([lines[0], b"generation 0123456789abcdef", *lines[2:]]))
    assert db.value("SELECT bf_insert('seen', 'a')")
    go_back_after(db, redis, "TRUNCATE seen", "TRUNCATE seen")
    refused(db, "55000", "SELECT bf_exists('seen', 'a')")

    db.run("SELECT bf_accept('seen')")
    assert db.value("SELECT bf_exists('seen', 'a')")


@pytest.mark.parametrize("layout", ["classic", "keyed"])
def test_a_snapshot_from_before_the_first_truncate_is_an_error(db, redis, layout):
    db.run(f"{CREATE_SEEN[layout]}; INSERT INTO seen VALUES ('a')")
    go_back_after(db, redis, "TRUNCATE seen")
    assert "its last TRUNCATE" in refused(db, "55000", "SELECT bf_exists('seen', 'a')")
    db.run("SELECT bf_accept('seen')")
    assert db.value("SELECT bf_exists('seen', 'a')")


@pytest.mark.parametrize("layout", CREATE_SEEN)
def test_a_truncate_through_another_table_is_no_error(db, layout):
    db.run(CREATE_SEEN[layout])
    db.run(f"{OTHER_TABLE[layout]}; TRUNCATE seen; INSERT INTO seen VALUES ('a')")
    db.run("TRUNCATE other")
    assert not db.value("SELECT bf_exists('seen', 'a')")


def test_tables_that_are_truncated_together_all_remember_it(db, redis):
    db.run(CREATE_SEEN["sized"])
    db.run(OTHER_TABLE["sized"])
    go_back_after(db, redis, "TRUNCATE seen, other")
    for table in ("seen", "other"):
        refused(db, "55000", "SELECT bf_exists(%s, 'a')", table)


def test_a_table_can_be_pointed_at_an_older_filter(db):
    db.run("SELECT bf_create('older', 100, key => 'older'); INSERT INTO older VALUES ('a')")
    db.run(f"SELECT pg_sleep(0.02); {CREATE_SEEN['sized']}")
    db.run("ALTER FOREIGN TABLE seen OPTIONS (SET key 'older')")
    assert db.value("SELECT bf_exists('seen', 'a')")


def commit_unsent(db, proxy, statement, write):
    for _ in range(5):
        proxy.inject(Fault("cut", write, side="request"))
    db.run(statement)
    proxy.heal()
    return db.notices()


@pytest.mark.parametrize("change, sent", [
    ("ALTER FOREIGN TABLE seen OPTIONS (SET on_error 'pass')", True),
    ("BEGIN; TRUNCATE seen; ROLLBACK", True),
    ("TRUNCATE seen", False),
    ("TRUNCATE other", False),
    ("SELECT bf_drop('other')", False),
])
@pytest.mark.parametrize("layout", ["sized", "classic"])
def test_unsent_marks_are_sent_unless_the_keys_were_emptied(db, proxy, layout, change, sent):
    db.run(CREATE_SEEN[layout])
    db.run(OTHER_TABLE[layout])
    commit_unsent(db, proxy, "INSERT INTO seen VALUES ('a')", WRITES[layout])
    db.another().run(change)
    if "bf_drop" in change:
        db.another().run(CREATE_SEEN[layout].replace("'seen'", "'other'", 1))
        db.run("SELECT bf_accept('seen')")

    assert db.value("SELECT bf_exists('seen', 'a')") == sent
    assert db.stats()["marks_unsent"] == 0


def limit_memory(db, limit):
    """Through another backend, since only the server's own account may."""
    with db.another() as other:
        other.run(f"COPY (SELECT WHERE false) TO PROGRAM 'prlimit --pid {db.pid} --data={limit}:'")


@pytest.mark.once
def test_unsent_marks_survive_a_shortage_of_memory(db, proxy):
    count = 2_000_000
    db.run(f"SELECT bf_create('seen', {count}, growth => false)")
    db.run("BEGIN")
    load(db, 1, count, "n::text")

    # There is room for the commit's own work, but not for a second copy of the marks.
    limit_memory(db, db.memory("VmData") + 24 * 2**20)
    (warning,) = commit_unsent(db, proxy, "COMMIT", WRITES["sized"])
    limit_memory(db, "unlimited")

    assert "sends them again" in warning
    assert db.stats()["marks_unsent"] == count
    assert found(db, 1, count, "n::text") == count


def test_marks_that_a_session_cannot_keep_are_announced(db, redis):
    db.run("SELECT bf_create('seen', 1000, on_error => 'pass'); SET bloomredis.max_waiting = 10")
    redis.kill()
    load(db, 1, 8)
    db.notices()

    load(db, 9, 16)

    (warning,) = db.notices()
    assert "Rebuild the filter" in warning
    assert db.stats()["marks_unsent"] == 8
