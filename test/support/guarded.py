"""Tables and steps that the tests of bf_unique share."""

from harness import wait_until

# The columns of partition `two` are in another order, and it has a dropped one.
PARTITIONED = """
    CREATE TABLE t (k text, p int) PARTITION BY LIST (p);
    CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
    CREATE TABLE two (gone int, p int, k text);
    ALTER TABLE two DROP gone;
    ALTER TABLE t ATTACH PARTITION two FOR VALUES IN (2);
    CREATE INDEX ON t (k)"""

AS_A_RESTORE = "SET check_function_bodies = off; SELECT set_config('search_path', '', false)"


def guard(db, options="", key="k", table="t", capacity=1000):
    """Returns the filter's name."""
    return db.value(f"SELECT bf_unique(%s, %s, capacity => {capacity}"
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
