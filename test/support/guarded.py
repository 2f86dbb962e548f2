"""Tables and steps that the tests of guards share."""

import pytest

from harness import wait_until

# The columns of partition `two` are in another order, and it has a dropped one.
PARTITIONED = """
    CREATE TABLE t (k text, p int) PARTITION BY LIST (p);
    CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
    CREATE TABLE two (gone int, p int, k text);
    ALTER TABLE two DROP gone;
    ALTER TABLE t ATTACH PARTITION two FOR VALUES IN (2);
    CREATE INDEX ON t (k)"""

# What becomes of a deleted row's key. A partitioned table is exact unless it is told otherwise.
FREED = "exact => false"
EXACT = "exact => true"
REMEMBER = "remember_deleted => true"

following = pytest.mark.parametrize("mode", [FREED, EXACT], ids=["freed", "exact"])
every_mode = pytest.mark.parametrize("mode", [FREED, EXACT, REMEMBER],
                                     ids=["freed", "exact", "remember"])
owned_only = pytest.mark.parametrize("kind", ["owned"], indirect=True)

AS_A_RESTORE = "SET check_function_bodies = off; SELECT set_config('search_path', '', false)"


class Setup:
    function = "bf_unique"


@pytest.fixture(params=["owned", "shared"])
def kind(request, monkeypatch):
    """Has guard() make each kind of filter in turn."""
    if request.param == "shared":
        monkeypatch.setattr(Setup, "function", "bf_dedup_table")
    return request.param


def guard(db, options="", key="k", table="t", capacity=1000):
    """Returns the filter's name. The options are those of bf_unique."""
    if Setup.function == "bf_dedup_table":
        options = options.replace("exact =>", "verify =>")
    return db.value(f"SELECT {Setup.function}(%s, %s, capacity => {capacity}"
                    f"{options and ', '}{options})::text", table, key)


def insert(db, *keys, p=1):
    """Returns the keys that were stored."""
    return db.column("INSERT INTO t (k, p) SELECT unnest(%s::text[]), %s RETURNING k",
                     list(keys), p)


def start_blocked(db, session, sql):
    """Start a statement, and return its future once it waits for a lock."""
    future = session.start(sql)
    wait_until(lambda: future.done() or db.value("SELECT pg_blocking_pids(%s)", session.pid),
               f"a wait in: {sql}")
    assert not future.done(), future.result()
    return future


def new_role(db, name, grants=""):
    """Returns a session of a new role. In `grants`, {} stands for its name."""
    role = f"{name}_{db.database}"
    db.run(f"CREATE ROLE {role} LOGIN; {grants.replace('{}', role)}")
    return db.another(user=role)


def version(db):
    return int(db.value("SHOW server_version_num")) // 10000
