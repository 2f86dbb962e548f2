"""Making, loading and comparing owned filters."""

from harness import wait_until


def create(db, capacity=10000, more="", name="seen"):
    db.run(f"SELECT bf_create_owned('{name}', {capacity}{more and ', ' + more})")


def insert(db, first, last, name="seen"):
    """Insert these numbers in one statement, and return how many were new."""
    return db.value(f"SELECT count(*) FROM generate_series({first}, {last}) n"
                    f" WHERE bf_insert('{name}', n::text)")


def members(db, last, name="seen"):
    """Those of the numbers from 1 to `last` that the filter has."""
    return set(db.column(f"SELECT n FROM generate_series(1, {last}) n"
                         f" WHERE bf_exists('{name}', n::text)"))


def numbers(first, last):
    return set(range(first, last + 1))


def row_kinds(db):
    return dict(db.rows("SELECT kind, count(*) FROM seen_storage GROUP BY 1"))


def load_until_checkpoint(db, first):
    """Insert numbers from `first` on until storage has a base and a journal. Returns the last."""
    last = first - 1

    def step():
        nonlocal last
        insert(db, last + 1, last + 2000)
        last += 2000
        return {"b", "j"} <= row_kinds(db).keys()

    wait_until(step, "a checkpoint")
    return last


def reload(db, name="seen"):
    """Have the filter read from its storage again, as after a restart."""
    db.run(f"ALTER FOREIGN TABLE {name} OPTIONS (SET owned 'true')")


def guard(db, table="pages"):
    """Make a table whose column `k` is kept free of duplicates by the filter `seen`."""
    db.run(f"CREATE TABLE {table} (k text); CREATE TRIGGER dedup BEFORE INSERT ON {table}"
           " FOR EACH ROW EXECUTE FUNCTION bf_dedup('seen', 'k')")


def deliver(db, first, last, table="pages"):
    """Insert these numbers into such a table, and return how many it stored."""
    return db.run(f"INSERT INTO {table} SELECT generate_series({first}, {last})::text")


def wait_until_blocked(db, session):
    wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", session.pid), "a lock wait")
