"""Looking at an owned filter's published copy, its worker and its row of bf_status."""

import redis

from harness import wait_until
from sized_reader import SizedReader, Unreadable

WORKERS = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'bloomredis publisher'"


def published(client, last, key="bf:seen"):
    """Those of the numbers from 1 to `last` that the copy has, or None if it cannot be read."""
    try:
        reader = SizedReader(client, key)
    except (Unreadable, UnicodeError, redis.ResponseError):
        return None
    return {n for n in range(1, last + 1) if reader.count(str(n))}


def wait_for_copy(client, expected, key="bf:seen"):
    last = max(expected, default=0) + 50
    wait_until(lambda: published(client, last, key) == expected, "the copy to be right")


def status(db, name="seen"):
    return db.record("SELECT * FROM bf_status WHERE filter = %s::regclass", name)


def wait_for_state(db, state, name="seen"):
    seen = []
    wait_until(lambda: seen.append(status(db, name)) or seen[-1]["state"] == state, state)
    return seen[-1]


def wait_until_idle(db):
    """Until all is published and the worker has left."""
    wait_until(lambda: not db.rows("SELECT FROM bf_status WHERE publish_lag > '0' AND filter <>"
                                   " 'bf_default'::regclass")
               and not db.rows(f"{WORKERS} AND datname = current_database()"), "the worker to go")


def audit_often(db):
    """For this session, and for workers that start from now on."""
    db.run(f"ALTER DATABASE {db.database} SET bloomredis.audit_interval = 300")
    db.run("SET bloomredis.audit_interval = 300")


def block_keys(client, key="bf:seen"):
    return sorted(client.keys(f"{key}:{'?' * 16}:*"))
