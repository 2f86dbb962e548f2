"""The Python client's duplicate filter, under real spiders on a local site."""

import os
import pickle
import re
import subprocess
import sys
import threading
import time

import pytest

from current_scrapy import current_python
from harness import ROOT
from spider_site import PAGES, SPIDER, Site, below

EVERY_PAGE = list(range(PAGES))


@pytest.fixture
def site():
    with Site() as server:
        yield server
        server.shutdown()


class Spiders:
    def __init__(self, python, site, redis, directory):
        self.python, self.site, self.directory = python, site, directory
        self.started, self.log = [], ""
        self.settings = {
            "DUPEFILTER_CLASS": "bloomredis.scrapy.DupeFilter", "BLOOMREDIS_URL": redis.url,
            "BLOOMREDIS_KEY": "requested:%(spider)s", "BLOOMREDIS_LEASE": 2, "LOG_LEVEL": "INFO",
            "REQUEST_FINGERPRINTER_IMPLEMENTATION": "2.7", "TELNETCONSOLE_ENABLED": 0,
            "HTTPPROXY_ENABLED": 0, "COOKIES_ENABLED": 0}
        (directory / "spider.py").write_text(SPIDER)

    def start(self, **options):
        """Options in upper case are settings, and the others are arguments of the spider."""
        options = {**self.settings, "site": f"{self.site.url}/", **options}
        self.started.append(subprocess.Popen(
            [self.python, "-B", "-m", "scrapy", "runspider", "spider.py",
             *(f"-{'s' if name.isupper() else 'a'}{name}={value}"
               for name, value in options.items())],
            cwd=self.directory, stderr=subprocess.PIPE, text=True,
            env={**os.environ, "PYTHONPATH": ROOT / "clients/python"}))
        return self.started[-1]

    def finish(self, *spiders):
        """The pages that have been fetched since the last call."""
        self.log = "".join(spider.communicate(timeout=180)[1] for spider in spiders)
        print(self.log)
        fetched, self.site.fetched = sorted(self.site.fetched), []
        return fetched

    def run(self, **options):
        return self.finish(self.start(**options))

    def run_until_killed(self, page, **options):
        def kill_at(asked):
            if asked == page:
                spider.kill()
            return 200 if asked != page else None

        self.site.status = kill_at
        spider = self.start(CONCURRENT_REQUESTS=1, **options)
        fetched = self.finish(spider)
        self.site.status = lambda _: 200
        assert spider.returncode == -9 and len(fetched) < PAGES - 1
        return fetched


@pytest.fixture
def spiders(request, site, redis, tmp_path):
    is_current = getattr(request, "param", "current") == "current"
    group = Spiders(current_python() if is_current else sys.executable, site, redis, tmp_path)
    yield group
    for spider in group.started:
        spider.kill()


on_both = pytest.mark.parametrize("spiders", ["debian", "current"], indirect=True)
on_debian = pytest.mark.parametrize("spiders", ["debian"], indirect=True)

# No test here depends on the version of PostgreSQL, and each starts Scrapy several times.
pytestmark = pytest.mark.once


def fingerprint(site):
    return f"bf_fingerprint('{site.url}/' || n || '?a=1&b=2', scheme => 'scrapy-2.13')"


def create(db, function="bf_create"):
    db.run(f"SELECT {function}('requested', 1000, 1e-9, key => 'requested:links')")


def marked(db, site, name="requested"):
    return db.column(f"SELECT n FROM generate_series(0, {2 * PAGES}) n"
                     f" WHERE bf_exists('{name}', {fingerprint(site)})")


def unfinished(redis):
    return redis.client.hlen("requested:links:requests")


def without(*pages):
    return sorted(set(EVERY_PAGE).difference(*map(below, pages)))


@on_both
def test_spiders_and_sql_share_the_work(db, redis, site, spiders):
    """The first page is slow, so that all of them are running while there is work."""
    def wait_for_all(page):
        while not have_met.is_set() and redis.client.hlen("requested:links:spiders") < 2:
            time.sleep(0.05)
        have_met.set()
        return 200

    have_met = threading.Event()
    create(db)
    db.run(f"INSERT INTO requested SELECT {fingerprint(site)} FROM (VALUES (5)) pages (n)")
    site.status = wait_for_all
    running = [spiders.start(BLOOMREDIS_LEASE=5),
               spiders.start(BLOOMREDIS_LEASE=5, site=f"{site.url}/0?b=2&a=1&start")]
    assert [page for page in spiders.finish(*running) if page > 0] == without(5)[1:]
    assert marked(db, site) == sorted([5, *without(5)])
    assert "bloomredis/unchecked" not in spiders.log and "ERROR" not in spiders.log
    assert redis.client.exists("requested:links:requests", "requested:links:spiders") == 0


@on_both
def test_every_kind_of_failure_is_offered_again(db, redis, site, spiders, monkeypatch):
    create(db)
    site.status = lambda page: {4: 503, 5: 403, 6: None, 7: 410}.get(page, 200)
    monkeypatch.setenv("REFUSED_ITEM", "9")
    assert spiders.run(raises_at=8) == sorted([8, *without(4, 5, 6, 7, 8)])
    assert marked(db, site) == sorted({7, *without(4, 5, 6, 7, 8)} - {9})
    assert unfinished(redis) == 5 and "'bloomredis/failed': 5" in spiders.log

    site.status = lambda page: 200
    monkeypatch.delenv("REFUSED_ITEM")
    db.run(f"INSERT INTO requested SELECT {fingerprint(site)} FROM (VALUES (5)) pages (n)")
    assert spiders.run() == sorted({9}.union(*map(below, (4, 6, 8))))
    assert unfinished(redis) == 0 and "ERROR" not in spiders.log


@on_both
def test_a_page_that_redirects_for_the_moment_is_offered_again(db, redis, site, spiders):
    """Two go to an error page, one to itself, and two to a page that works."""
    create(db)
    answers = {4: "/99", 5: "/99", 99: 503, 7: "/7?a=1&b=2", 20: "/98", 39: "/98"}
    site.status = lambda page: answers.get(page, 200)
    assert spiders.run() == [*without(4, 5, 7, 20, 39), 98]
    site.status = lambda page: 200
    assert spiders.run() == sorted({99}.union(*map(below, (4, 5, 7, 20, 39))))
    assert unfinished(redis) == 0


@on_both
def test_each_run_logs_in_before_it_resumes(db, redis, site, spiders):
    create(db)
    site.status = lambda page: 503 if page == 4 else 200 if site.logins == 1 else "/"
    assert spiders.run(style="login") == without(4)
    site.status = lambda page: 200 if site.logins == 2 else "/"
    assert spiders.run(style="login", BLOOMREDIS_LEASE=60) == sorted(below(4))
    assert unfinished(redis) == 0


@on_debian
def test_a_crawl_during_which_redis_is_emptied_loses_nothing(db, redis, site, spiders):
    """The first page is then done again, while its link to page 2 is known only in memory."""
    def status(page):
        if page == 13 and not flushes:
            flushes.append(redis.client.flushall())
        return 403 if page == 2 else 200

    del spiders.settings["BLOOMREDIS_KEY"]
    flushes, site.status = [], status
    assert spiders.run().count(0) == 2
    site.status = lambda page: 200
    assert below(2) <= set(spiders.run())


@on_debian
def test_a_page_whose_links_redis_has_just_lost_is_not_done(site, spiders):
    del spiders.settings["BLOOMREDIS_KEY"]
    site.status = lambda page: 403 if page == 4 else 200
    spiders.run(empties_at=1)
    site.status = lambda page: 200
    assert below(4) <= set(spiders.run())


@on_debian
def test_a_request_outlasts_a_spider_that_lacks_its_callback(db, redis, site, spiders, tmp_path):
    create(db)
    site.status = lambda page: 503 if page == 4 else 200
    assert spiders.run(style="renamed") == without(4)
    site.status = lambda page: 200
    (tmp_path / "spider.py").write_text(SPIDER.replace("parse_again", "parse_more"))
    assert spiders.run() == [] and "cannot be read" in spiders.log
    (tmp_path / "spider.py").write_text(SPIDER)
    assert spiders.run() == sorted(below(4))


@on_both
def test_a_killed_spider_loses_nothing(db, redis, site, spiders):
    """Each link is a redirect, too."""
    create(db)
    site.prefix = "/old"
    before = spiders.run_until_killed(7)
    done = marked(db, site)
    after = spiders.run()
    assert sorted({*before, *after}) == marked(db, site) == EVERY_PAGE
    assert done and not set(done) & set(after) and len(after) == len(set(after))
    assert unfinished(redis) == 0


@pytest.mark.parametrize("spiders, style", [
    ("debian", "lambda"), ("current", "lambda"), ("current", "object"), ("debian", "dont_filter")],
    indirect=["spiders"])
def test_a_request_that_is_not_stored_is_yielded_again(db, redis, spiders, style):
    create(db)
    before = spiders.run_until_killed(7, style=style)
    assert sorted({*before, *spiders.run(style=style)}) == EVERY_PAGE
    assert unfinished(redis) == 0


@on_both
def test_a_page_that_closes_the_spider_is_not_done(db, spiders):
    create(db)
    before = spiders.run(closes_at=2)
    assert sorted(before + spiders.run()) == sorted([2, *EVERY_PAGE])


def test_a_running_spider_takes_over_from_one_that_dies(db, redis, site, spiders):
    def status(page):
        if page == 2 and first.poll() is None:
            running.append(spiders.start(site=f"{site.url}/{PAGES}"))
            resumed.wait(120)
            return None
        if page == PAGES:
            first.kill()
            first.wait()
            taken.wait(120)
        if page == 2:
            taken.set()
            resumed.set()
        return 200

    create(db)
    running, resumed, taken = [], threading.Event(), threading.Event()
    site.status = status
    first = spiders.start()
    first.wait(180)
    assert sorted(set(spiders.finish(first, *running))) == [*EVERY_PAGE, PAGES]
    assert taken.is_set() and unfinished(redis) == 0


@on_debian
def test_bf_default_is_shared_by_spiders_of_any_name(db, site, spiders):
    del spiders.settings["BLOOMREDIS_KEY"]
    site.status = lambda page: 503 if page == 0 else 200
    assert spiders.run(name="retired") == []
    site.status = lambda page: 200
    assert spiders.run() == marked(db, site, "bf_default") == EVERY_PAGE


@on_both
@pytest.mark.parametrize("function", ["bf_create", "bf_create_owned"])
def test_a_crawl_resumes_from_jobdir(db, redis, site, spiders, function):
    create(db, function)
    db.run(f"INSERT INTO requested SELECT {fingerprint(site)} FROM (VALUES (5)) pages (n)")
    if function == "bf_create_owned":
        db.run("SELECT bf_publish('requested')")
    before = spiders.run(JOBDIR="job", CLOSESPIDER_PAGECOUNT=8, CONCURRENT_REQUESTS=1)
    assert 0 < len(before) < 20
    assert sorted(before + spiders.run(JOBDIR="job")) == without(5)
    assert marked(db, site) == (sorted([5, *without(5)]) if function == "bf_create" else [5])
    assert unfinished(redis) == 0


@on_debian
def test_a_crawl_that_loses_redis_misses_nothing_and_ends(db, redis, site, spiders):
    create(db)
    site.status = lambda page: page == 0 and redis.stop() or 200
    assert spiders.run() == EVERY_PAGE
    assert f"'bloomredis/unchecked': {PAGES - 1}" in spiders.log
    assert "only within this process" in spiders.log


@on_debian
def test_a_stored_request_runs_no_code(db, redis, site, spiders, tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    create(db)
    site.status = lambda page: 503
    spiders.run()
    (field, entry), = redis.client.hgetall("requested:links:requests").items()
    redis.client.hset("requested:links:requests", field, entry[:33] + pickle.dumps(Call()))
    site.status = lambda page: 200
    assert spiders.run(site="data:text/html,") == []
    assert re.search("cannot be read.*not plain data", spiders.log)
    assert spiders.run() == EVERY_PAGE
    assert not (tmp_path / "made").exists()


@on_debian
def test_a_spider_does_not_start_without_its_filter(spiders):
    assert spiders.run() == []
    assert "CRITICAL: The spider cannot start: Redis has no key 'requested:links'" in spiders.log
