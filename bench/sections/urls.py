"""Normalizing URLs, against the library that Scrapy uses for it."""

from w3lib import __version__ as w3lib_version
from w3lib.url import canonicalize_url

from measure import Contender, Outcome, Run, Stopwatch, check, faster, race
from real_urls import real_urls
from stage import Stage
from statements import query

FULL_ROWS = 30_000
QUERY = "utm_source=news&page=2&q=caf%c3%a9+au+lait&id=81723&gclid=Cj0KCQjw#results"


def with_w3lib(name: str, urls: list[str]) -> Contender:
    def run() -> Run:
        stopwatch = Stopwatch()
        with stopwatch.running():
            results = list(map(canonicalize_url, urls))
        check(name, sum("#" in result for result in results), 0)
        return Run(stopwatch.seconds)

    return Contender(name, run)


def rivals(stage: Stage, table: str, title: str, urls: list[str]) -> tuple[Contender, Contender]:
    stage.db.run(f"CREATE UNLOGGED TABLE {table} AS SELECT unnest(%s) AS url", urls)
    stage.db.run(f"VACUUM (FREEZE, ANALYZE) {table}")
    check("bf_url", stage.db.value(f"SELECT count(*) FROM {table} WHERE bf_url(url) ~ '#'"), 0)
    sql = f"SELECT count(bf_url(url)) FROM {table}"
    return (query(stage, f"`bf_url`, {title}", sql, len(urls)),
            with_w3lib(f"w3lib {w3lib_version}, {title}", urls))


def normalize(stage: Stage) -> Outcome:
    pages = [url for url in real_urls() if url.startswith("http") and "#" not in url]
    pages = pages[:stage.scaled(FULL_ROWS)]
    pairs = [rivals(stage, "home_pages", "home pages", pages),
             rivals(stage, "tracked_links", "with a query", [f"{url}?{QUERY}" for url in pages])]
    contenders = race("urls", *(contender for pair in pairs for contender in pair))
    return Outcome(f"{len(pages):,} URLs", contenders,
                   [faster(ours, theirs, "w3lib", 20) for ours, theirs in pairs])
