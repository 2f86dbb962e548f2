"""A guard's filter is as private as its table, whatever has been granted."""

import pytest

from checks import refused
from guarded import new_role

every_guard = pytest.mark.parametrize("set_up", ["bf_unique", "bf_dedup_table"])

ASKS = ["SELECT bf_exists('t_seen', 'theirs')",
        "SELECT bf_exists_many('t_seen', '{theirs}'::text[])",
        "SELECT bf_export('t_seen')", "SELECT bf_verify('t_seen')"]
WRITES = ["SELECT bf_insert('t_seen', 'next')", "SELECT bf_claim('t_seen', 'next')",
          "INSERT INTO t_seen VALUES ('next')", "TRUNCATE t_seen"]
ROW_SECURITY = ("ALTER TABLE t ENABLE ROW LEVEL SECURITY;"
                " CREATE POLICY own ON t USING (tenant = current_user)")
HARMLESS = ("TRIGGER {} BEFORE UPDATE ON {} FOR EACH ROW"
            " EXECUTE FUNCTION suppress_redundant_updates_trigger()")


@pytest.fixture
def tenant(db):
    role = f"tenant_{db.database}"
    db.run(f"CREATE ROLE {role} LOGIN; CREATE TABLE t (k text, tenant text DEFAULT current_user)")
    session = db.another(user=role)
    session.role = role
    return session


def guard(db, tenant, set_up):
    db.run(f"SELECT {set_up}('t', 'k'); INSERT INTO t VALUES ('theirs'), ('gone')")
    db.run("DELETE FROM t WHERE k = 'gone'")
    db.run(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {tenant.role}")


@every_guard
@pytest.mark.parametrize("secured_first", [True, False])
def test_a_tenant_neither_learns_nor_suppresses_anothers_key(db, tenant, set_up, secured_first):
    if secured_first:
        db.run(ROW_SECURITY)
    guard(db, tenant, set_up)
    if not secured_first:
        assert tenant.value(ASKS[0]) is True
        db.run(ROW_SECURITY)

    for statement in ASKS + WRITES:
        assert 'guards table "t"' in refused(tenant, "42501", statement)
    with pytest.raises(Exception, match="guards table"):
        tenant.copy("COPY t_seen FROM STDIN", "next\n")
    hashes = db.column("SELECT tablename FROM pg_tables WHERE tablename LIKE 't\\_seen\\_%'")
    assert len(hashes) == (2 if set_up == "bf_unique" else 1)
    for table in hashes:
        assert db.rows(f"SELECT FROM {table}") and not tenant.rows(f"SELECT FROM {table}")

    assert tenant.run("INSERT INTO t VALUES ('mine'), ('mine')") == 1
    assert db.run("INSERT INTO t VALUES ('next')") == 1
    assert tenant.value("SELECT state FROM bf_status WHERE filter = 't_seen'::regclass") == "ok"

    db.run(f"ALTER ROLE {tenant.role} BYPASSRLS")
    assert tenant.value(ASKS[0]) is True
    refused(tenant, "42501", WRITES[0])


@every_guard
def test_asking_needs_the_right_to_read_the_key(db, tenant, set_up):
    guard(db, tenant, set_up)
    for grant, may_ask in [("INSERT", False), ("SELECT (tenant)", False), ("SELECT (k)", True),
                           ("SELECT", True)]:
        db.run(f"REVOKE ALL ON t FROM {tenant.role}; GRANT {grant} ON t TO {tenant.role}")
        if may_ask:
            assert tenant.value(ASKS[0]) is True
        else:
            refused(tenant, "42501", ASKS[0])
    db.run(f"REVOKE ALL ON t_seen FROM {tenant.role}")
    assert "GRANT SELECT" in refused(tenant, "42501", ASKS[0])


def test_storage_that_a_tenants_row_makes_anew_is_hidden_too(db, tenant):
    db.run(f"{ROW_SECURITY}; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {tenant.role}")
    guard(db, tenant, "bf_unique")
    db.run("DROP TABLE t_seen_storage CASCADE")
    assert tenant.run("INSERT INTO t VALUES ('mine'), ('theirs')") == 1
    assert db.rows("SELECT FROM t_seen_storage") and not tenant.rows("SELECT FROM t_seen_storage")


def test_a_filter_that_loses_its_guard_goes_by_its_grants_again(db, tenant):
    guard(db, tenant, "bf_dedup_table")
    refused(tenant, "42501", WRITES[0])
    db.run("DROP TABLE t")
    assert tenant.value(WRITES[0]) is True


@pytest.fixture
def owner(db, tenant):
    """Has no right to bf_server, and has made a guard and an owned filter."""
    db.run(f"GRANT CREATE ON SCHEMA public TO {tenant.role}; ALTER TABLE t OWNER TO {tenant.role}")
    tenant.run("SELECT bf_unique('t', 'k'), bf_create_owned('mine', 100)")
    assert tenant.run("INSERT INTO t VALUES ('a'), ('a')") == 1
    assert tenant.value("SELECT bf_insert('mine', 'a')") is True
    return tenant


def test_an_unpublished_filter_needs_no_grant_and_reaches_no_redis(db, owner):
    assert owner.column("SELECT DISTINCT state FROM bf_status WHERE kind = 'owned'") == ["ok"]
    owner.run("ALTER FOREIGN TABLE mine OPTIONS (ADD publisher 'forged')")
    for statement in [
            "SELECT bf_publish('mine')", "SELECT bf_publish('t_seen', 'other')",
            "SELECT bf_create_owned('f', 100, key => 'k')",
            "SELECT bf_create_owned('f', 100, server => 'bf_server')",
            "SELECT bf_create('f', 100, server => 'bf_local')", "SELECT bf_check('bf_local')",
            "ALTER FOREIGN TABLE mine OPTIONS (DROP owned, DROP storage, DROP publisher);"
            " SELECT bf_exists('mine', 'a')"]:
        refused(owner, "42501", statement)

    db.run(f"GRANT USAGE ON FOREIGN SERVER bf_server TO {owner.role}")
    owner.run("SELECT bf_publish('mine', %s)", db.database)
    db.run("SELECT bf_attach('copy', key => %s)", db.database)
    assert db.value("SELECT bf_exists('copy', 'a')") is True
    assert db.value("SELECT server FROM bf_filters WHERE filter = 'mine'::regclass") == "bf_server"


def test_a_role_with_no_grant_restores_its_own_dump(db, owner, new_database, postgres):
    copy = new_database()
    copy.run(f"GRANT CREATE ON SCHEMA public TO {owner.role}")
    dump = postgres.run("pg_dump", "--no-comments", "--no-acl", f"--username={owner.role}",
                        database=db.database)
    postgres.run("psql", "--set=ON_ERROR_STOP=1", f"--username={owner.role}",
                 database=copy.database, stdin=dump)
    assert copy.run("INSERT INTO t VALUES ('a'), ('b')") == 1
    assert copy.value("SELECT bf_exists('mine', 'a')") is True


def test_the_owner_of_the_schema_can_grant_on_all_of_it(db):
    owner = new_role(db, "owner", "GRANT CREATE ON SCHEMA public TO {}")
    reader = new_role(db, "reader")
    role = reader.value("SELECT current_user")
    owner.run(f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {role}")
    owner.run('CREATE TABLE "U" (id serial, k text); CREATE VIEW v AS TABLE "U"')
    owner.run("""SELECT bf_unique('"U"', 'k')""")
    for kind in "TABLES", "SEQUENCES":
        owner.run(f"GRANT ALL ON ALL {kind} IN SCHEMA public TO {role}")
    assert reader.run("INSERT INTO v (k) VALUES ('a'), ('a')") == 1
    assert not reader.value("SELECT has_table_privilege('bf_default', 'SELECT')")
    owner.run(f"REVOKE ALL ON ALL TABLES IN SCHEMA public FROM {role}")
    assert reader.error("TABLE v").pgcode == "42501"


@every_guard
def test_a_tenant_cannot_replace_a_trigger_of_the_guard(db, tenant, set_up):
    db.run(ROW_SECURITY)
    guard(db, tenant, set_up)
    triggers = db.rows("SELECT tgname, tgrelid::regclass::text FROM pg_trigger")
    assert ("bf_freed", "t_seen_freed") in triggers
    for name, table in triggers:
        refused(tenant, "42501", f"CREATE OR REPLACE {HARMLESS.format(name, table)}")
    refused(tenant, "42501", "TRUNCATE t_seen_freed")
    assert db.column("INSERT INTO t VALUES ('theirs'), ('gone') RETURNING k") == ["gone"]
    for _ in range(2):
        tenant.run(f"CREATE OR REPLACE {HARMLESS.format('mine', 't')}")


def test_a_tenant_cannot_have_a_trigger_run_as_the_owner_of_the_rejects(db, tenant):
    db.run("""CREATE TABLE dups (rejected_at timestamptz, data jsonb)
                  PARTITION BY RANGE (rejected_at);
              CREATE TABLE all_dups PARTITION OF dups DEFAULT;
              SELECT bf_unique('t', 'k', rejects => 'dups')""")
    db.run(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {tenant.role}")
    for table in "dups", "all_dups":
        refused(tenant, "42501", f"CREATE {HARMLESS.format('mine', table)}")
    db.run(f"CREATE {HARMLESS.format('owners', 'dups')}")
