"""A site on loopback whose pages form a tree, so that a lost page hides all those below it."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.process import HOST

PAGES = 40

SPIDER = """
import os
import redis
import scrapy

class Pipeline:
    def process_item(self, item, spider=None):
        if item["page"] == os.environ.get("REFUSED_ITEM"):
            raise RuntimeError("the database is down")
        return item

class Links(scrapy.Spider):
    name = "links"
    custom_settings = {"ITEM_PIPELINES": {Pipeline: 1}}
    style = raises_at = closes_at = empties_at = None

    def start_requests(self):
        yield scrapy.Request(self.site, dont_filter=self.style != "login",
                             method="POST" if self.style == "login" else "GET")

    async def start(self):
        yield next(self.start_requests())

    def parse(self, response, label=b"\\xff"):
        assert label == b"\\xff"
        page = response.url.split("/")[-1].split("?")[0]
        if page == self.raises_at:
            raise RuntimeError("a bug")
        if page == self.closes_at:
            raise scrapy.exceptions.CloseSpider("banned")
        yield {"page": page}
        options = {"cb_kwargs": {"label": label}, "meta": response.meta}
        if self.style == "lambda":
            options["callback"] = lambda response, label: self.parse(response, label)
        if self.style == "renamed":
            options["callback"] = self.parse_again
        if self.style == "object" and len(page) == 1:
            options["meta"] = {"source": object()}
        if self.style == "dont_filter" and len(page) == 1:
            yield from response.follow_all(css="a.child", dont_filter=True)
        else:
            yield from response.follow_all(css="a", **options)
        if page == self.empties_at:
            redis.Redis.from_url(self.settings["BLOOMREDIS_URL"]).flushall()

    def parse_again(self, response, label):
        return self.parse(response, label)
"""


def below(page):
    """The page, and those that only it leads to."""
    return {page}.union(*(below(child) for child in children(page)))


def children(page):
    return [child for child in range(3 * page + 1, 3 * page + 4) if child < PAGES]


class Page(BaseHTTPRequestHandler):
    """Links to each child in two spellings, and to the first page. / links only to that."""

    def do_GET(self):
        site = self.server
        if self.path.startswith("/old/"):
            return self.answer(301, Location=self.path.removeprefix("/old"))
        links = '<a href="/0?a=1&b=2"></a>'
        if self.path != "/":
            page = int(self.path[1:].split("?")[0])
            status = site.status(page)
            if status is None:
                return None
            if isinstance(status, str):
                return self.answer(302, Location=status)
            if status != 200:
                return self.answer(status)
            site.fetched.append(page)
            for child in children(page):
                links += (f'<a class="child" href="{site.prefix}/{child}?a=1&b=2"></a>'
                          f'<a href="{site.prefix}/{child}?b=2&a=1#x"></a>')
        return self.answer(200, links)

    def do_POST(self):
        self.server.logins += 1
        self.answer(302, Location="/")

    def answer(self, status, body="", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "text/html", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    """`status` gives a page's status, a path for a temporary redirect, or None to hang up.

    `fetched` has the pages served.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__((HOST, 0), Page)
        self.fetched, self.prefix, self.status = [], "", lambda page: 200
        self.logins = 0
        self.url = f"http://{HOST}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """A spider that is killed leaves broken connections."""
