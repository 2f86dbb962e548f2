"""Each role's rights and Redis login apply to what that role does, and to nothing else."""

import pytest

from checks import refused
from filters import CREATE_SEEN
from harness import wait_until


@pytest.fixture
def roles(db, redis):
    """Two roles, each with a Redis user of the same name."""
    names = [f"{db.database}_{name}" for name in ("ann", "bob")]
    for name in names:
        redis.client.execute_command("ACL", "SETUSER", name, "on", ">secret", "~*", "+@all")
        db.run(f"CREATE ROLE {name} LOGIN; CREATE USER MAPPING FOR {name} SERVER bf_server"
               f" OPTIONS (username '{name}', password 'secret');"
               f" ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {name}")
    return names


def test_revoke_reaches_a_session_that_is_opening_the_filter(db, roles):
    ann, _ = roles
    db.run(CREATE_SEEN["sized"])
    session = db.another(user=ann)

    # Opening a filter reads the grants, and then the user mapping.
    with db.another() as blocker:
        blocker.run("BEGIN; LOCK pg_user_mapping")
        opening = session.start("SELECT bf_exists('seen', 'a')")
        wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", session.pid), "it to block")
        db.run(f"REVOKE ALL ON seen FROM {ann}")

    assert opening.exception(30).pgcode == "42501"
    refused(session, "42501", "SELECT bf_exists('seen', 'a')")


def make_read_only(redis, user):
    redis.client.execute_command("ACL", "SETUSER", user, "-@write")


@pytest.mark.parametrize("layout", CREATE_SEEN)
def test_a_role_cannot_write_through_the_login_of_a_later_one(db, redis, roles, layout):
    ann, bob = roles
    db.run(CREATE_SEEN[layout])
    make_read_only(redis, ann)
    db.run(f"BEGIN; SET LOCAL ROLE {ann}; INSERT INTO seen VALUES ('a');"
           f" SET LOCAL ROLE {bob}; INSERT INTO seen VALUES ('b')")
    assert db.value("SELECT bf_exists_many('seen', '{a,b}')") == [True, True]

    refused(db, "28000", "COMMIT")

    assert db.value("SELECT bf_exists_many('seen', '{a,b}')") == [False, False]


@pytest.mark.parametrize("layout", CREATE_SEEN)
def test_a_role_that_was_rolled_back_writes_nothing(db, redis, roles, layout):
    ann, bob = roles
    db.run(CREATE_SEEN[layout])
    make_read_only(redis, bob)
    db.run(f"BEGIN; SET LOCAL ROLE {ann}; INSERT INTO seen VALUES ('a'); SAVEPOINT s;"
           f" SET LOCAL ROLE {bob}; INSERT INTO seen VALUES ('b'); ROLLBACK TO s; COMMIT")
    assert db.value("SELECT bf_exists_many('seen', '{a,b}')") == [True, False]


@pytest.mark.parametrize("first", ["", "TRUNCATE seen;"])
def test_one_role_removes_what_another_has_just_inserted(db, roles, first):
    ann, bob = roles
    db.run("SELECT bf_create('seen', 1000, counting => true)")
    db.run(f"BEGIN; {first} SET LOCAL ROLE {ann}; INSERT INTO seen VALUES ('a'), ('a'), ('b');"
           f" SET LOCAL ROLE {bob}; INSERT INTO seen VALUES ('c');"
           " SELECT bf_remove('seen', 'a'), bf_remove('seen', 'b');"
           f" SET LOCAL ROLE {ann}; SELECT bf_remove('seen', 'c'); COMMIT")
    assert db.column("SELECT bf_count('seen', unnest('{a,b,c}'::text[]))") == [1, 0, 0]
