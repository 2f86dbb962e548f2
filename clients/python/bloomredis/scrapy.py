"""A duplicate filter for Scrapy: DUPEFILTER_CLASS = "bloomredis.scrapy.DupeFilter".

A Bloom filter cannot forget, so a page enters it only when the page is done: its callback has
returned, its items have passed the pipelines, and its links are safe. Until then its request is
in the journal, which keeps other spiders off it, and from which a later run offers it again.

Some requests are not in the journal: those with dont_filter, and those that hold a lambda or an
object. Such a request keeps the page that linked to it from being done. If it is lost, that page
is fetched again, and yields it again.
"""

import io
import logging
import pickle
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

from redis import Redis, RedisError
from redis.cluster import RedisCluster
from redis.exceptions import RedisClusterException
from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.exceptions import DontCloseSpider
from scrapy.http import Response
from scrapy.utils.job import job_dir
from scrapy.utils.request import request_from_dict
from twisted.internet.task import LoopingCall

from .errors import FilterError
from .filter import DEFAULT_KEY, Filter
from .journal import Journal

logger = logging.getLogger(__name__)

T = TypeVar("T")

FAILURES = (FilterError, RedisError, RedisClusterException)
TIMEOUT_SECONDS = 5

# Each wait for Redis holds up the whole crawler, so after a failure it is left alone for a while.
PAUSE_SECONDS = 5

LEASE_SECONDS = 15
RENEWALS_PER_LEASE = 5

TEMPORARY_REDIRECTS = {302, 303, 307}

# In a request's meta until it is downloaded: the fingerprints of the pages that wait for it.
PAGES = "bloomredis_pages"


class PlainPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> NoReturn:
        """This is called for all but strings, numbers and the built-in containers."""
        raise ValueError(f"{type(value).__name__} is not plain data")


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        """Whoever can write to Redis must not be able to run code here."""
        raise ValueError(f"{module}.{name} is not plain data")


def dump_request(request: Request, spider: Spider) -> bytes:
    """Empty if the request cannot be stored."""
    file = io.BytesIO()
    try:
        PlainPickler(file, protocol=4).dump(request.to_dict(spider=spider))
    except (ValueError, RecursionError):
        return b""
    return file.getvalue()


def load_request(data: bytes, spider: Spider) -> Request:
    return request_from_dict(PlainUnpickler(io.BytesIO(data)).load(), spider=spider)


class DupeFilter(RFPDupeFilter):  # type: ignore[misc]
    """Scrapy's own filter has the requests that Redis will not: all of them if the filter is an
    owned one, and those made while Redis fails. So the crawl loses no request, and still ends.
    """

    def __init__(self, crawler: Crawler, queue_lasts: bool) -> None:
        """Raises an error, and so stops the crawl, if the filter cannot be used."""
        settings = crawler.settings
        super().__init__(job_dir(settings), settings.getbool("DUPEFILTER_DEBUG"),
                         fingerprinter=crawler.request_fingerprinter)
        if "://" not in (settings.get("BLOOMREDIS_URL") or ""):
            raise ValueError("bloomredis.scrapy.DupeFilter needs the setting BLOOMREDIS_URL, in the"
                             " form redis://host:port")
        lease = settings.getfloat("BLOOMREDIS_LEASE", LEASE_SECONDS)
        if not lease > 0:
            raise ValueError("BLOOMREDIS_LEASE must be a positive number of seconds")
        kind: Any = RedisCluster if settings.getbool("BLOOMREDIS_CLUSTER") else Redis
        client = kind.from_url(settings["BLOOMREDIS_URL"], socket_timeout=TIMEOUT_SECONDS,
                               socket_connect_timeout=TIMEOUT_SECONDS)
        key = settings.get("BLOOMREDIS_KEY", DEFAULT_KEY).replace("%(spider)s", crawler.spider.name)

        self._crawler = crawler
        self._queue_lasts = queue_lasts
        self._done_codes = set(map(int, settings.getlist("BLOOMREDIS_DONE_CODES", [410])))
        self._shared = Filter(client, key, settings.get("BLOOMREDIS_LAYOUT"),
                              ttl_from=settings.get("BLOOMREDIS_TTL_FROM", "last"))
        self._journal = Journal(client, key, crawler.spider.name, lease)
        self._paused_until = 0.0
        logger.info("Using the filter at the Redis key %r", key)

        # The other runs, as they were when we last looked.
        self._peers: set[bytes] | None = None
        self._watch = LoopingCall(self._look_around)
        self._resumes_from = time.monotonic() + lease
        self._closed = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

        # For each page that is not done, how many requests it waits for, its own among them.
        self._waits: Counter[str] = Counter()
        # For a page that is not in the journal, the pages that wait for it.
        self._parents: dict[str, list[str]] = {}
        # The responses and failures that the spider is working on, each with its pages.
        self._scraping: dict[Request, tuple[Any, list[str]]] = {}
        # Forms that were accepted with a redirect, which the next run may send too.
        self._forms: set[str] = set()
        self._resumed: Request | None = None

        self._follow_scraper(crawler.engine.scraper)
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._spider_idle, signals.spider_idle)
        crawler.signals.connect(self._spider_closed, signals.spider_closed)
        crawler.signals.connect(self._request_scheduled, signals.request_scheduled)
        crawler.signals.connect(self._response_downloaded, signals.response_downloaded)
        crawler.signals.connect(self._item_error, signals.item_error)

    @classmethod
    def _create(cls, crawler: Crawler, queue_lasts: bool) -> "DupeFilter":
        """Scrapy follows an error here with errors of its own, which would bury the cause."""
        try:
            return cls(crawler, queue_lasts)
        except (ValueError, *FAILURES) as error:
            logger.critical("The spider cannot start: %s", error)
            raise

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "DupeFilter":
        return cls._create(crawler, queue_lasts=bool(job_dir(crawler.settings)))

    @classmethod
    def from_spider(cls, spider: Spider) -> "DupeFilter":
        """For the scheduler of scrapy-redis."""
        return cls._create(spider.crawler, queue_lasts=True)

    def clear(self) -> None:
        """For the same scheduler. Only TRUNCATE, in SQL, empties the shared filter."""
        self.fingerprints.clear()

    def _try(self, action: Callable[..., T], *arguments: object) -> T | None:
        """None if Redis cannot do it. What is then left in the journal is fetched again later."""
        if time.monotonic() < self._paused_until:
            return None
        try:
            return action(*arguments)
        except FAILURES as error:
            logger.warning("Requests are checked only within this process for %d seconds: %s",
                           PAUSE_SECONDS, error)
            self._paused_until = time.monotonic() + PAUSE_SECONDS
            return None

    # A request is scheduled.

    def _request_scheduled(self, request: Request) -> None:
        """A retry has the pages of the request that it repeats, and needs nothing more."""
        if request.dont_filter and PAGES not in request.meta:
            request.meta[PAGES] = self._hold_parents(request)

    def request_seen(self, request: Request) -> bool:
        if request is self._resumed:
            return False
        redirected = self._pop_pages(request) if PAGES in request.meta else None
        seen = self._is_seen(request, redirected)
        self._release(redirected or [])
        return seen

    def _is_seen(self, request: Request, redirected: list[str] | None) -> bool:
        fingerprint = self.request_fingerprint(request)
        if fingerprint in self._forms:
            return True
        if fingerprint in self._waits or fingerprint in self.fingerprints:
            if not self._shared.read_only and not self._try(self._is_safe, fingerprint, request):
                self._hold_parents(request, redirected)
            return True
        known = self._try(self._is_known, fingerprint)
        if known:
            return True
        data = dump_request(request, self._crawler.spider)
        taken = None if known is None else self._try(self._take, fingerprint, data)
        if taken is False:
            return True

        if taken is None:
            self._crawler.stats.inc_value("bloomredis/unchecked")
        if taken is None or self._shared.read_only:
            super().request_seen(request)
        if taken is None or not data:
            self._parents[fingerprint] = self._hold_parents(request, redirected)
        request.meta[PAGES] = self._hold([fingerprint])
        return False

    def _is_safe(self, fingerprint: str, request: Request) -> bool:
        """Redis may have lost the entry in a restart. The page with this link is about to be done,
        and would then hide the request for good, so we write the entry again.
        """
        if self._journal.has(fingerprint) or self._shared.exists(fingerprint):
            return True
        data = dump_request(request, self._crawler.spider)
        return bool(data) and self._journal.take(fingerprint, data)

    def _is_known(self, fingerprint: str) -> bool:
        known = self._shared.exists(fingerprint)
        if known and self._shared.repeats_restart_ttl and not self._shared.read_only:
            self._shared.add(fingerprint)
        return known

    def _take(self, fingerprint: str, data: bytes) -> bool:
        if not self._journal.take(fingerprint, data, failed_too=self._peers is None):
            return False

        # Another spider may have finished the page, and removed its entry, since we last asked.
        if self._shared.exists(fingerprint):
            self._journal.remove(fingerprint)
            return False
        return True

    def _hold(self, pages: Iterable[str]) -> list[str]:
        held = list(pages)
        self._waits.update(held)
        return held

    def _hold_parents(self, request: Request, redirected: list[str] | None = None) -> list[str]:
        """Scrapy does not say which page yielded a request. Without a Referer it may be any.

        A callback that tries its own page again keeps the Referer of the first try.
        """
        if redirected is not None:
            return self._hold(redirected)
        referer = (request.headers.get("Referer") or b"").decode(errors="replace")
        sources = [pages for result, pages in self._scraping.values()
                   if isinstance(result, Response) and result.url in (referer, request.url)]
        sources = sources or [pages for _, pages in self._scraping.values()]
        return self._hold({page for pages in sources for page in pages})

    def _pages(self, request: Request) -> list[str]:
        pages: list[str] = request.meta.get(PAGES, [])

        # A request that came through a lasting queue was counted by another run.
        self._hold(page for page in pages if page not in self._waits)
        return pages

    def _pop_pages(self, request: Request) -> list[str]:
        """Callbacks often hand their meta on, and their requests must not pass for redirects."""
        pages = self._pages(request)
        request.meta.pop(PAGES, None)
        return pages

    # A request comes to its end.

    def _response_downloaded(self, response: Response, request: Request) -> None:
        """A page that sends us to a login, a captcha or a notice of maintenance is not fetched.

        To a form, that answer means success. It may be the login itself, which every run needs.
        """
        if response.status in TEMPORARY_REDIRECTS - self._done_codes:
            if request.method in ("GET", "HEAD") or response.status == 307:
                self._fail(self._pages(request))
            else:
                self._forms.add(self.request_fingerprint(request))

    def _follow_scraper(self, scraper: Any) -> None:
        """No signal says that a page's output has been handled, or that it raised CloseSpider."""
        enqueue_scrape, handle_spider_error = scraper.enqueue_scrape, scraper.handle_spider_error

        def scrape(result: Any, request: Request, *rest: Any, **named: Any) -> Any:
            pages = self._pop_pages(request)
            self._scraping[request] = result, pages
            if not isinstance(result, Response) or (
                    result.status >= 400 and result.status not in self._done_codes):
                self._fail(pages)
            return enqueue_scrape(result, request, *rest, **named).addCallback(scraped, request)

        def scraped(outcome: T, request: Request) -> T:
            _, pages = self._scraping.pop(request, (None, []))
            self._release(pages)
            return outcome

        def spider_error(failure: Any, request: Request, *rest: Any, **named: Any) -> Any:
            if request in self._scraping:
                self._fail(self._scraping[request][1])
            return handle_spider_error(failure, request, *rest, **named)

        scraper.enqueue_scrape, scraper.handle_spider_error = scrape, spider_error

    def _item_error(self, response: Any) -> None:
        for result, pages in self._scraping.values():
            if result is response:
                self._fail(pages)

    def _fail(self, pages: list[str]) -> None:
        """One more wait, which never ends, keeps the pages from being done in this run."""
        for page in self._hold(pages):
            self._crawler.stats.inc_value("bloomredis/failed")
            self._try(self._journal.fail, page)

    def _release(self, pages: list[str]) -> None:
        pages = list(pages)
        while pages:
            page = pages.pop()
            self._waits[page] -= 1
            if self._waits[page] <= 0:
                del self._waits[page]
                if not self._try(self._finish, page):
                    self.fingerprints.add(page)
                pages += self._parents.pop(page, [])

    def _finish(self, fingerprint: str) -> bool:
        """If Redis has lost the page's entry, it may have lost those of its links too."""
        if not self._journal.has(fingerprint):
            return False
        if not self._shared.read_only and fingerprint not in self._forms:
            self._shared.add(fingerprint)
        self._journal.remove(fingerprint)
        return True

    # Taking over from other runs.

    def _spider_opened(self) -> None:
        self._renewer.start()

        # A lasting queue still has most of what was left, so there we wait until it is empty.
        if not self._queue_lasts:
            self._watch.start(self._journal.lease / RENEWALS_PER_LEASE)

    def _renew(self) -> None:
        """In a thread, so that a slow callback does not make this run look dead."""
        while not self._closed.wait(self._journal.lease / RENEWALS_PER_LEASE):
            try:
                self._journal.renew()
            except FAILURES as error:
                logger.debug("Could not renew the lease: %s", error)

    def _look_around(self) -> None:
        """The start requests may log in, so what others have left waits for them, for a while."""
        if self._peers is not None or time.monotonic() >= self._resumes_from:
            self._try(self._resume)

    def _resume(self) -> bool:
        """Offer what others have left. True if one may be dead, though its lease has not ended."""
        leases = self._journal.renew()
        if self._peers is None or not self._peers <= leases.keys():
            for fingerprint, data in self._journal.take_over(failed_too=self._peers is None):
                self._offer(fingerprint, data)
        self._peers = set(leases)
        return bool(self._journal.doubtful(leases))

    def _offer(self, fingerprint: str, data: bytes) -> None:
        if not data or self._shared.exists(fingerprint):
            self._journal.remove(fingerprint)
            return
        try:
            request = load_request(data, self._crawler.spider)
        except Exception as error:
            logger.warning("The unfinished request %s cannot be read, so it is left for the next"
                           " start, or until a page links to it: %s", fingerprint, error)
            self._journal.fail(fingerprint)
            return
        request.meta[PAGES] = self._hold([fingerprint])
        if self._shared.read_only:
            super().request_seen(request)
        self._crawler.stats.inc_value("bloomredis/resumed")
        self._resumed = request
        self._crawler.engine.crawl(request)
        self._resumed = None

    def _spider_idle(self) -> None:
        if self._try(self._resume):
            raise DontCloseSpider

    def _spider_closed(self) -> None:
        if self._watch.running:
            self._watch.stop()
        self._closed.set()
        if self._renewer.is_alive():
            self._renewer.join()
        self._try(self._journal.close)
        if self._waits:
            logger.info("Pages that this run leaves unfinished: %d", len(self._waits))
