"""Fixtures: one PostgreSQL for each test file; a new Redis and a new database for each test."""

import contextlib
import itertools
import os

import psycopg2.errors
import pytest

from crawler import Crawler
from harness import FaultProxy, Postgres, Redis, Session, wait_until
from harness.postgres import CRASH

pytest_plugins = ["tap", "variants"]

database_numbers = itertools.count()


@pytest.fixture(autouse=True)
def skip_memory_figures_under_sanitizers(monkeypatch):
    """Padding makes them meaningless. A test still does the work that follows its first reading."""
    readings = itertools.count()

    def memory(*_):
        if next(readings) > 0:
            pytest.skip("every chunk is padded")
        return 0

    if "INSTRUMENT" in os.environ:
        monkeypatch.setattr(Session, "memory", memory)


@pytest.fixture(scope="module")
def postgres(request):
    """A test file may add to the configuration with a dictionary POSTGRES_SETTINGS."""
    with Postgres(settings=getattr(request.module, "POSTGRES_SETTINGS", None)) as server:
        yield server


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture
def new_database(postgres, redis):
    """Makes a database with the extension, pointed at `redis`, and returns a superuser session.

    Its argument holds options for CREATE DATABASE. The test fails if PostgreSQL crashes.
    """
    names = []

    def create(options=""):
        name = f"test_{next(database_numbers)}"
        with postgres.connect() as admin:
            admin.run(f"CREATE DATABASE {name} TEMPLATE template0 {options}")
            admin.run(f"ALTER DATABASE {name} SET bloomredis.url = %s", redis.url)
        names.append(name)
        with postgres.connect(name) as installer:
            installer.run("CREATE EXTENSION bloomredis")
        return postgres.connect(name)

    log_start = len(postgres.log())
    yield create
    # Lets the next test start clean if this one crashed the server.
    wait_until(postgres.is_ready, "PostgreSQL to recover")
    log = postgres.log()[log_start:]
    assert not CRASH.search(log), log[-4000:]
    with postgres.connect() as admin:
        for name in names:
            admin.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s",
                      name)
            # Files that never reached the disk are far quicker to remove.
            with contextlib.suppress(psycopg2.errors.ObjectInUse):
                admin.run(f"DROP DATABASE IF EXISTS {name}")


@pytest.fixture
def db(new_database):
    """A fresh backend, which has not loaded the library yet."""
    return new_database()


@pytest.fixture
def proxy(db, redis):
    """A FaultProxy through which `db`, and later sessions on its database, reach `redis`."""
    with FaultProxy(redis.port) as between:
        db.run("SET bloomredis.url = %s", between.url)
        db.run(f"ALTER DATABASE {db.database} SET bloomredis.url = %s", between.url)
        yield between


@pytest.fixture
def crawler(db, redis):
    """Creates `seen`, a classic filter of one 2 MB block, and returns a Python client for it."""
    with db.another() as creator:
        return Crawler(redis.client, "seen", bits=24).create(creator, "seen")
