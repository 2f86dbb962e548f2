"""Fixtures: one PostgreSQL for each test file; a new Redis and a new database for each test."""

import itertools
import os

import pytest

from crawler import Crawler
from databases import Databases
from harness import FaultProxy, Postgres, Redis, Session
from harness.postgres import CRASH
from harness.process import keep_scratch_in_memory

pytest_plugins = ["guarded", "tap", "variants"]
pytest.register_assert_rewrite("checks", "deployments", "examples", "registers", "spider_site")

database_numbers = itertools.count()

os.environ.setdefault("ASSERTIONS", "yes")
keep_scratch_in_memory()


def pytest_addoption(parser):
    parser.addoption("--repeat", action="store_true", help="skip the tests that are marked `once`")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if config.getoption("repeat") and item.get_closest_marker("once"):
            item.add_marker(pytest.mark.skip("it has run in the main configuration"))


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


@pytest.fixture(scope="module")
def databases(postgres):
    return Databases(postgres)


@pytest.fixture
def new_database(postgres, databases, redis):
    """Makes a database with the extension, pointed at `redis`, and returns a superuser session.

    With options for CREATE DATABASE, or with `copied=False`, the extension is created in it.
    Otherwise it is a copy of a template. The test fails if PostgreSQL crashes.
    """
    names = []

    def create(options="", copied=True):
        name = f"test_{next(database_numbers)}"
        if copied and not options:
            databases.copy_template(name)
        else:
            databases.create(name, options)
        names.append(name)
        databases.admin().run(f"ALTER DATABASE {name} SET bloomredis.url = %s", redis.url)
        return postgres.connect(name)

    log_start = len(postgres.log())
    yield create
    try:
        databases.drop(names)
    finally:
        log = postgres.log()[log_start:]
        assert not CRASH.search(log), log[-4000:]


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
