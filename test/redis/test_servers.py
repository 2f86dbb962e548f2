"""Foreign servers, user mappings, and the least ACL that the manual promises."""

import re

import pytest

from checks import data_keys, refused
from deployments import (LAYOUTS, count, create_filter, create_mapping, create_server,
                         least_acl, use_every_function)
from harness import Redis, wait_until


@pytest.fixture
def roles(db):
    names = [f"{db.database}_{name}" for name in ("reader", "writer")]
    for name in names:
        db.run(f"CREATE ROLE {name}")
    return names


@pytest.mark.parametrize("layout", LAYOUTS)
def test_least_acl_is_enough(db, redis, layout):
    redis.client.execute_command(*least_acl())
    redis.client.config_set("requirepass", "not for the filters")
    create_server(db, url=redis.url)
    create_mapping(db, username="dedup", password="secret")
    use_every_function(db, layout)
    assert db.value("SELECT status FROM bf_check('s') WHERE item = 'rights'") == "ok"
    assert redis.client.acl_log() == []


def test_least_acl_has_nothing_to_spare(db, redis):
    redis.client.execute_command("ACL SETUSER dedup on >secret ~*")
    create_server(db, url=redis.url)
    create_mapping(db, username="dedup", password="secret")
    remedies = " ".join(db.column("SELECT remedy FROM bf_check('s') WHERE status <> 'ok'"))
    needed = {word for word in least_acl() if word[0] == "+"} - {"+watch", "+multi", "+exec"}
    assert set(re.findall(r"\+\w+", remedies)) == needed  # those three only save time


def test_several_servers_in_one_statement(db, redis, crawler):
    with Redis(password="other") as other:
        create_server(db, url=other.url)
        create_mapping(db, password="other")
        create_filter(db)
        db.run("SELECT bf_insert(CASE n % 2 WHEN 0 THEN 'seen' ELSE 'f' END::regclass, n::text)"
               " FROM generate_series(1, 4) n")
        assert db.rows("SELECT bf_exists('seen', n::text), bf_exists('f', n::text)"
                       " FROM generate_series(1, 4) n") == [(False, True), (True, False)] * 2
        assert data_keys(redis.client) == [b"seen0"]
        assert other.client.exists("bf:f")


def test_each_role_logs_in_as_its_own_mapping(db, redis, roles):
    reader, writer = roles
    redis.client.execute_command("ACL SETUSER reader on >r ~* +@read")
    redis.client.execute_command("ACL SETUSER writer on >w ~* +@all")
    create_server(db, url=redis.url)
    create_mapping(db, reader, username="reader", password="r")
    create_mapping(db, "PUBLIC", username="writer", password="w")
    create_filter(db)
    db.run(f"GRANT SELECT, INSERT ON f TO {reader}, {writer};"
           " PREPARE claim (text) AS SELECT bf_claim('f', $1)")
    for value in "ab":
        assert db.value(f"SET ROLE {writer}; EXECUTE claim('{value}')")
        assert db.value(f"SET ROLE {reader}; SELECT bf_exists('f', '{value}')")
        refused(db, "28000", "EXECUTE claim('c')")


def test_altered_mapping_reaches_an_open_transaction(db, postgres, redis):
    redis.client.execute_command("ACL SETUSER etl on >old ~* +@all")
    create_server(db, url=redis.url)
    create_mapping(db, username="etl", password="old")
    create_filter(db)
    alter = "ALTER USER MAPPING FOR PUBLIC SERVER s OPTIONS (SET password '{}')"
    db.run("BEGIN")
    assert count(db, "bf_claim", 1, 1) == 1
    db.run(alter.format("hunter2"))
    assert "hunter2" not in refused(db, "28P01", "SELECT bf_exists('f', 'x')") + postgres.log()
    db.run("ROLLBACK")

    redis.client.execute_command("ACL SETUSER etl resetpass >new")
    redis.client.execute_command("CLIENT KILL USER etl")
    db.another().run(alter.format("new"))
    assert count(db, "bf_exists", 1, 2) == 1


def test_altered_and_dropped_servers_leave_no_connection(db, redis):
    create_server(db, url=redis.url)
    create_filter(db, "classic")
    descriptors = db.descriptors()
    for database in range(1, 16):
        db.run("ALTER SERVER s OPTIONS (SET url %s)", f"{redis.url}/{database}")
        assert count(db, "bf_exists", 1, 1) == 0
    assert db.descriptors() < descriptors + 10
    wait_until(lambda: [client["db"] for client in redis.client.client_list()
                        if client["db"] != "0"] == ["15"], "Redis to see the others close")


@pytest.mark.parametrize("sqlstate, options", [
    ("22023", "url 'redis://:hunter2@{address}'"),
    ("22023", "url 'redis+sentinel://{address}'"),
    ("22023", "url 'redis://{address}', sslmode 'require'"),
    ("22023", "url 'rediss://{address}', sslmode 'prefer'"),
    ("22023", "url 'rediss://{address}', sslkey 'client.key'"),
    ("22023", "url 'redis://{address}', wait_replicas '-1'"),
    ("HV00D", "url 'redis://{address}', password 'hunter2'"),
])
def test_bad_server_options(db, postgres, redis, sqlstate, options):
    message = refused(db, sqlstate, "CREATE SERVER s FOREIGN DATA WRAPPER bloomredis"
                                    f" OPTIONS ({options.format(address=redis.address)})")
    assert "hunter2" not in message + postgres.log()


@pytest.mark.parametrize("size", [3_000_000_000, 3_100_000_000, 2**32])
def test_table_options_that_imply_too_many_hashes(db, size):
    """The larger sizes imply more hashes than an int holds."""
    assert "more than 64 hashes" in refused(
        db, "22023", "CREATE FOREIGN TABLE f (value text) SERVER bf_server"
                     f" OPTIONS (layout 'keyed', key 'k', capacity '1', size '{size}')")


def test_table_option_with_capitals_can_be_rewritten(db):
    db.run("SELECT bf_create('f', 1000); SELECT bf_insert('f', 'a')")
    db.run("""ALTER FOREIGN TABLE f OPTIONS (DROP capacity, ADD "Capacity" '1000')""")
    db.run("SELECT bf_own('f')")
    assert db.value("SELECT bf_exists('f', 'a')")


@pytest.mark.parametrize("option", ["username", "password"])
def test_a_login_among_the_server_options_is_sent_to_the_mapping(db, option):
    assert "CREATE USER MAPPING" in refused(
        db, "HV00D", f"ALTER SERVER bf_server OPTIONS (ADD {option} 'x')")


def test_bad_mapping_option_lists_the_valid_ones(db, postgres):
    message = refused(db, "HV00D", "CREATE USER MAPPING FOR PUBLIC SERVER bf_server"
                                   " OPTIONS (user 'etl', password 'hunter2')")
    assert "username, password" in message
    assert "hunter2" not in message + postgres.log()


@pytest.mark.parametrize("option", ["sslrootcert", "sslcert"])
def test_only_superusers_name_files(db, redis, roles, option):
    db.run(f"GRANT USAGE ON FOREIGN DATA WRAPPER bloomredis TO {roles[0]}")
    db.run(f"SET ROLE {roles[0]}")
    create_server(db, url=f"rediss://{redis.address}")
    refused(db, "42501", f"ALTER SERVER s OPTIONS (ADD {option} 'ca.crt')")
