"""Table privileges guard every way to a filter, and only superusers choose where to connect."""

import re

import pytest

from checks import refused, without_markers
from harness import wait_until

NEEDS = {"bf_exists": {"SELECT"}, "bf_insert": {"SELECT", "INSERT"},
         "bf_claim": {"SELECT", "INSERT"}}


@pytest.fixture
def etl(db, crawler):
    """A session of a role that has no rights but to create tables."""
    role = f"etl_{db.database}"
    db.run(f"CREATE ROLE {role} LOGIN; GRANT CREATE ON SCHEMA public TO {role}")
    session = db.another(user=role)
    session.role = role
    return session


@pytest.mark.parametrize("granted", [set(), {"SELECT"}, {"INSERT"}, {"SELECT", "INSERT"}], ids=str)
def test_each_function_needs_its_rights(db, etl, granted):
    for right in granted:
        db.run(f"GRANT {right} ON seen TO {etl.role}")
    etl.run("SET bloomredis.filter = 'seen'")
    for function, needed in NEEDS.items():
        for arguments in ("'x'", "'x'::bytea", "'seen', 'x'", "'seen', 'x'::bytea"):
            statement = f"SELECT {function}({arguments})"
            if needed <= granted:
                assert etl.value(statement) in (True, False)
            else:
                refused(etl, "42501", statement)


@pytest.mark.parametrize("call", ["bf_exists('x')", "bf_insert('seen', 'x')"])
def test_the_hint_is_a_grant_that_works(db, etl, call):
    message = refused(etl, "42501", f"SELECT {call}")
    db.run(re.search(rf"GRANT .* TO {etl.role}", message)[0])
    assert etl.value(f"SELECT {call}") == call.startswith("bf_insert")


def test_revoke_reaches_a_prepared_statement(db, etl):
    db.run(f"GRANT SELECT ON seen TO {etl.role}")
    etl.run("PREPARE ask AS SELECT bf_exists('seen', 'x')")
    assert not etl.value("EXECUTE ask")
    db.run(f"REVOKE SELECT ON seen FROM {etl.role}")
    refused(etl, "42501", "EXECUTE ask")


def test_set_role_reaches_a_function_that_has_run(db, etl):
    db.run("CREATE FUNCTION ask() RETURNS boolean LANGUAGE plpgsql"
           " AS $$ BEGIN RETURN bf_exists('seen', 'x'); END $$")
    assert not db.value("BEGIN; SELECT ask()")
    refused(db, "42501", f"SET LOCAL ROLE {etl.role}; SELECT ask()")


def test_security_definer_lends_its_rights_only_inside(db, etl, crawler):
    db.run("CREATE FUNCTION mark(v text) RETURNS boolean LANGUAGE sql SECURITY DEFINER"
           " AS $$ SELECT bf_insert('seen', v) $$")
    etl.run("SET bloomredis.copy_cost = 0")
    refused(etl, "42501", "SELECT mark('x'), bf_exists('seen', 'x')")
    assert etl.value("SELECT mark('x')")
    assert crawler.has("x")


def test_creating_needs_the_server_and_dropping_needs_the_owner(db, etl, crawler):
    crawler.add("x")
    create = "SELECT bf_create_classic('own', 'own', bits => 16)"
    assert etl.error(create).pgcode == "42501"
    db.run(f"GRANT USAGE ON FOREIGN SERVER bf_server TO {etl.role};"
           f" GRANT ALL ON seen TO {etl.role}")
    etl.run(create)
    assert etl.value("SELECT bf_insert('own', 'x')")
    assert etl.error("SELECT bf_drop('seen')").pgcode == "42501"
    etl.run("SELECT bf_drop('own')")
    assert without_markers(crawler.client.keys()) == [b"seen0"]


def test_only_superusers_choose_or_see_the_address(db, etl, redis, proxy):
    db.run(f"GRANT SELECT ON seen TO {etl.role}")
    # Before the library loads, PostgreSQL takes any value; it must be dropped on loading.
    etl.run("SET bloomredis.url = %s", proxy.url)
    assert not etl.value("SELECT bf_exists('seen', 'x')")
    assert proxy.connections == 0
    for statement in (
        f"SET bloomredis.url = '{proxy.url}'",
        "SHOW bloomredis.url",
        f"CREATE SERVER mine FOREIGN DATA WRAPPER bloomredis OPTIONS (url '{proxy.url}')",
        f"ALTER SERVER bf_server OPTIONS (ADD url '{proxy.url}')",
    ):
        assert etl.error(statement).pgcode == "42501"


def test_read_only_transaction_only_looks_up(db, crawler):
    db.run("SET default_transaction_read_only = on")
    assert not db.value("SELECT bf_exists('seen', 'x')")
    for call in ("bf_insert('seen', 'x')", "bf_claim('seen', 'x')", "bf_drop('seen')"):
        assert db.error(f"SELECT {call}").pgcode == "25006"
    assert crawler.client.dbsize() == 0


def test_check_passes_over_a_filter_that_is_dropped_meanwhile(db, etl):
    """The lock stops bf_check between listing the filters and reading the new one's grants."""
    check = "SELECT count(*) > 0 FROM bf_check()"
    db.run(f"GRANT USAGE ON FOREIGN SERVER bf_server TO {etl.role}")
    etl.run(check)
    db.run("SELECT bf_create_classic('brief', 'brief')")
    db.run("BEGIN; DROP FOREIGN TABLE brief; LOCK pg_class")
    checking = etl.start(check)
    wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", etl.pid), "the check to wait")
    db.run("COMMIT")
    assert checking.result() == [(True,)]


def test_rights_follow_the_owner_of_the_database(db, etl):
    db.run("GRANT SELECT ON seen TO pg_database_owner;"
           f" ALTER DATABASE {db.database} OWNER TO {etl.role}")
    assert not etl.value("SELECT bf_exists('seen', 'x')")
    db.run(f"ALTER DATABASE {db.database} OWNER TO CURRENT_USER")
    refused(etl, "42501", "SELECT bf_exists('seen', 'x')")
