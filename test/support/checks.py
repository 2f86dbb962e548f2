"""Assertions and sample values that several test files share."""

import re
from contextlib import contextmanager

# In SQL, the same values as urls() gives, for a column n.
URL = "'https://example.org/' || n"


def urls(first, last):
    return [f"https://example.org/{n}" for n in range(first, last + 1)]


def data_keys(client, pattern="*"):
    """The keys in Redis, but for each filter's register and the marks that are staged in it."""
    return [key for key in client.keys(pattern) if not re.search(b":register|:staged:", key)]


def without_markers(keys):
    """Leave out registers, and the keys that record when a filter was emptied or dropped."""
    return [key for key in keys if not re.search(b":generation|:register|:staged:", key)]


def refused(db, sqlstate, sql, *parameters):
    """The statement fails with this SQLSTATE and a hint. Returns the whole message."""
    error = db.error(sql, *parameters)
    assert error.pgcode == sqlstate, error.pgerror
    assert error.diag.message_hint, error.pgerror
    return error.pgerror


@contextmanager
def counting(db):
    """Yields a dictionary that afterwards holds how far each counter of bf_stats() moved."""
    before = db.stats()
    change = {}
    yield change
    change.update({name: value - before[name] for name, value in db.stats().items()})


def at_most_by_chance(trials, rate):
    """The most false positives that an error rate allows, with four standard deviations."""
    return trials * rate + 4 * (trials * rate) ** 0.5 + 1
