"""Making, loading and measuring filters in bulk."""

import math

from checks import URL, data_keys

# For each layout, a filter `seen` whose false positives are too rare for a small test to meet.
CREATE_SEEN = {
    "sized": "SELECT bf_create('seen', 100000, 1e-9, key => 'seen')",
    "classic": "SELECT bf_create_classic('seen', 'seen', blocks => 2, bits => 24)",
    "keyed": "SELECT bf_create_keyed('seen', 'seen', 100000, 1e-9)",
}


def series(first, last, value=URL):
    """A query for these values, in a column v. It needs no memory, however long the series."""
    return f"SELECT {value} AS v FROM (SELECT generate_series({first}, {last}) n) numbers"


def load(db, first, last, value=URL):
    db.run(f"INSERT INTO seen {series(first, last, value)}")


def found(db, first, last, value=URL):
    return db.value(f"SELECT count(*) FROM ({series(first, last, value)}) s"
                    " WHERE bf_exists('seen', v)")


def info(db):
    return db.record("SELECT * FROM bf_info('seen')")


def most_by_chance(expected):
    """A count with this mean passes the result less than once in a million runs."""
    return expected + 5 * math.sqrt(expected) + 4


def snapshot(redis):
    return {key: redis.client.get(key) for key in data_keys(redis.client)}


def lasting_keys(redis):
    """Those that will not expire by themselves."""
    return {key for key in data_keys(redis.client) if redis.client.pttl(key) == -1}
