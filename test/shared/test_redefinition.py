"""A backend goes by the definition that Redis has now, not by one it remembers or by the table."""

from checks import refused


def test_a_trigger_removes_from_a_filter_that_has_become_counting(db):
    db.run("CREATE TABLE members (name text); SELECT bf_dedup_table('members', '{name}', 100)")
    for name in "abc":
        db.run("INSERT INTO members VALUES (%s)", name)
    with db.another() as other:
        other.run("DROP TRIGGER zz_members_seen ON members; SELECT bf_drop('members_seen')")
        other.run("SELECT bf_dedup_table('members', '{name}', 100, counting => true)")

    db.run("DELETE FROM members WHERE name = 'a'")

    assert db.run("INSERT INTO members VALUES ('a')") == 1


def test_counts_are_right_while_the_table_says_otherwise(db):
    db.run("SELECT bf_create('seen', 100, counting => true); SELECT bf_insert('seen', 'a')")
    db.run("ALTER FOREIGN TABLE seen OPTIONS (SET counting 'false')")

    with db.another() as fresh:
        fresh.run("BEGIN; INSERT INTO seen VALUES ('z'), ('z')")
        assert fresh.row("SELECT bf_remove('seen', 'a'), bf_count('seen', 'z')") == (True, 2)
        fresh.run("COMMIT")

    assert db.row("SELECT bf_count('seen', 'a'), bf_count('seen', 'z')") == (0, 2)


def test_a_temporary_filter_is_refused(db, redis):
    refused(db, "0A000", "SELECT bf_create('pg_temp.seen', 100)")
    assert redis.client.keys() == []


def test_a_rebuild_ends_the_outage_of_a_lost_filter(db, redis):
    db.run("SELECT bf_create('seen', 100, on_error => 'pass')")
    redis.client.flushall()
    assert not db.value("SELECT bf_exists('seen', 'a')")

    db.run("TRUNCATE seen")
    db.run("SELECT bf_insert('seen', 'a')")

    assert (db.value("SELECT bf_exists('seen', 'a')"), db.stats()["marks_unsent"]) == (True, 0)
