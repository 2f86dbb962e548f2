"""The Python client's duplicate filter, under a real spider on a local site."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import ROOT
from harness.process import HOST

PAGES = 20
SPIDER = """
import scrapy

class Links(scrapy.Spider):
    name = "links"

    def start_requests(self):
        yield scrapy.Request(self.site, dont_filter=True)

    def parse(self, response):
        yield from response.follow_all(css="a")
"""


class Page(BaseHTTPRequestHandler):
    """Every page links to all the others, in two spellings."""

    def do_GET(self):
        self.server.visits.append(self.path)
        self.server.on_visit(self.path)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        for n in range(PAGES):
            self.wfile.write(f'<a href="/{n}?a=1&b=2"></a><a href="/{n}?b=2&a=1#x"></a>'.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer((HOST, 0), Page) as server:
        server.visits, server.on_visit = [], lambda path: None
        server.url = f"http://{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def crawl(site, redis, tmp_path):
    """Runs spiders side by side. Returns the numbers of the pages fetched, and what they logged."""
    def run(spiders=1):
        settings = {"DUPEFILTER_CLASS": "bloomredis.scrapy.DupeFilter", "BLOOMREDIS_URL": redis.url,
                    "BLOOMREDIS_KEY": "requested:%(spider)s", "LOG_LEVEL": "INFO",
                    "REQUEST_FINGERPRINTER_IMPLEMENTATION": "2.7", "TELNETCONSOLE_ENABLED": 0,
                    "HTTPPROXY_ENABLED": 0, "COOKIES_ENABLED": 0}
        command = [sys.executable, "-B", "-m", "scrapy", "runspider", "spider.py",
                   f"-asite={site.url}/",
                   *(f"-s{name}={value}" for name, value in settings.items())]
        running = [subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True,
                                    env={**os.environ, "PYTHONPATH": ROOT / "clients/python"})
                   for _ in range(spiders)]
        try:
            log = "".join(spider.communicate(timeout=120)[1] for spider in running)
        finally:
            for spider in running:
                spider.kill()
        return sorted(int(path[1:].split("?")[0]) for path in site.visits if path != "/"), log

    (tmp_path / "spider.py").write_text(SPIDER)
    return run


def fingerprint(site):
    return f"bf_fingerprint('{site.url}/' || n || '?a=1&b=2', scheme => 'scrapy-2.7')"


def create(db, site, function):
    """The database has seen the first five pages."""
    db.run(f"SELECT {function}('requested', 1000, 1e-9, key => 'requested:links')")
    db.run(f"INSERT INTO requested SELECT {fingerprint(site)} FROM generate_series(0, 4) n")


def requested(db, site):
    return db.column(f"SELECT n FROM generate_series(0, {2 * PAGES}) n"
                     f" WHERE bf_exists('requested', {fingerprint(site)})")


def test_two_spiders_and_sql_share_the_work(db, site, crawl):
    create(db, site, "bf_create")
    fetched, log = crawl(spiders=2)
    assert fetched == list(range(5, PAGES)), log
    assert requested(db, site) == list(range(PAGES))
    assert "bloomredis/unchecked" not in log


def test_an_owned_filter_is_only_asked(db, site, crawl):
    create(db, site, "bf_create_owned")
    db.run("SELECT bf_publish('requested')")
    fetched, log = crawl()
    assert fetched == list(range(5, PAGES)), log
    assert requested(db, site) == list(range(5))


def test_a_crawl_that_loses_redis_misses_nothing_and_ends(db, redis, site, crawl):
    create(db, site, "bf_create")
    site.on_visit = lambda path: path == "/" and redis.stop()
    fetched, log = crawl()
    assert fetched == list(range(PAGES)), log
    assert f"'bloomredis/unchecked': {PAGES}" in log and "only within this process" in log


def test_a_spider_does_not_start_without_its_filter(site, crawl):
    _, log = crawl()
    assert site.visits == [] and "Redis has no key 'requested:links'" in log
