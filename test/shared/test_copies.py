"""A copy of a database still writes to the filters that it shares, but says so."""

import pytest

from filters import CREATE_SEEN

WARNING = "this database is a copy"


@pytest.fixture(params=["template", "dump"])
def copy_of(request, postgres, redis):
    """Closes a session, and returns one on a copy of its database."""
    def copy(db):
        name = f"{db.database}_copy"
        db.close()
        with postgres.connect() as admin:
            source = db.database if request.param == "template" else "template0"
            admin.run(f"CREATE DATABASE {name} TEMPLATE {source}")
            admin.run(f"ALTER DATABASE {name} SET bloomredis.url = %s", redis.url)
        if request.param == "dump":
            postgres.run("psql", "-qX", "-v", "ON_ERROR_STOP=1", database=name,
                         stdin=postgres.run("pg_dump", database=db.database))
        return postgres.connect(name)

    return copy


def warnings_from(db, *statements):
    """In a new session."""
    with db.another() as session:
        for statement in statements:
            session.run(statement)
        return [notice for notice in session.notices() if WARNING in notice]


def test_every_kind_of_write_warns_once(db, copy_of):
    db.run(f"{CREATE_SEEN['sized']}; SELECT bf_create('more', 100000, 1e-9)")
    copy = copy_of(db)

    assert warnings_from(copy, "SELECT bf_exists('seen', 'a'), bf_info('seen')") == []
    for write in ("SELECT bf_merge('seen', 'more')",
                  "SELECT bf_claim('seen', 'a')", "SELECT bf_insert('seen', random()::text)",
                  "INSERT INTO seen VALUES ('b')"):
        assert len(warnings_from(copy, write, write)) == 1, write

    original = copy.another(dbname=db.database)
    assert original.value("SELECT bf_exists('seen', 'b')")
    assert warnings_from(original, "INSERT INTO seen VALUES ('c')") == []


def test_emptying_warns_every_time(db, copy_of):
    db.run(CREATE_SEEN["sized"])
    warnings = warnings_from(copy_of(db), "BEGIN; TRUNCATE seen; ROLLBACK",
                             "BEGIN; SELECT bf_drop('seen'); ROLLBACK")
    assert ["is erasing" in warning for warning in warnings] == [True, True]


def test_a_dump_that_is_restored_over_its_database_is_a_copy(db, postgres):
    db.run(CREATE_SEEN["sized"])
    postgres.run("psql", "-qX", "-v", "ON_ERROR_STOP=1", database=db.database,
                 stdin=postgres.run("pg_dump", "--clean", database=db.database))
    assert len(warnings_from(db, "INSERT INTO seen VALUES ('a')")) == 1


def test_the_hint_ends_the_warning(db, copy_of):
    db.run(f"{CREATE_SEEN['classic']}; SELECT bf_create('apart', 1000)")
    copy = copy_of(db)
    writes = "INSERT INTO seen VALUES ('a')", "INSERT INTO apart VALUES ('a')"
    accept = "ALTER FOREIGN TABLE public.seen OPTIONS (DROP database);"
    assert accept in warnings_from(copy, *writes)[0]

    copy.run(f"{accept} ALTER FOREIGN TABLE apart OPTIONS (SET key 'own'); TRUNCATE apart")

    assert warnings_from(copy, *writes, *writes) == []
    assert len(warnings_from(copy_of(copy), *writes)) == 2


def test_a_table_made_by_hand_belongs_to_the_first_database_that_writes(db, copy_of):
    db.run("CREATE FOREIGN TABLE seen (value text) SERVER bf_server OPTIONS (key 'k', bits '16')")
    db.run("INSERT INTO seen VALUES ('a')")
    assert len(warnings_from(copy_of(db), "INSERT INTO seen VALUES ('b')")) == 1
