"""bf_fingerprint gives what Scrapy itself does."""

import hashlib
import json
import random

import pytest
from scrapy import Request
from scrapy.utils.request import fingerprint, request_fingerprint
from w3lib.url import canonicalize_url

from awkward_urls import awkward_urls
from checks import refused
from real_urls import quoted_urls, real_urls

pytestmark = pytest.mark.filterwarnings("ignore::scrapy.exceptions.ScrapyDeprecationWarning")


def scrapy_redis_fingerprint(request):
    """Debian has no scrapy-redis. It hashes these three fields as JSON with sorted keys."""
    fields = {"body": request.body.hex(), "method": request.method,
              "url": canonicalize_url(request.url)}
    return hashlib.sha1(json.dumps(fields).encode()).hexdigest()


SCHEMES = {"scrapy": request_fingerprint, "scrapy-2.7": lambda request: fingerprint(request).hex(),
           "scrapy-redis": scrapy_redis_fingerprint}


def expected(scheme, url, method="GET", body=None):
    try:
        return SCHEMES[scheme](Request(url, method=method, body=body))
    except ValueError:
        return None


def compare(db, scheme, urls):
    """Returns how many of the URLs have a fingerprint."""
    ours = db.column("SELECT bf_fingerprint(url, scheme => %s) FROM unnest(%s) url", scheme, urls)
    assert [url for url, got in zip(urls, ours) if got != expected(scheme, url)][:10] == []
    return sum(got is not None for got in ours)


@pytest.mark.once
def test_real_urls(db):
    assert compare(db, "scrapy", real_urls()[:35000]) > 30000


@pytest.mark.once
def test_urls_in_installed_files(db):
    urls = quoted_urls()
    random.Random(1).shuffle(urls)
    assert compare(db, "scrapy", sorted(urls, key=lambda url: "?" not in url)[:20000]) > 2000


@pytest.mark.parametrize("scheme", SCHEMES)
def test_awkward_urls(db, scheme):
    assert 2000 < compare(db, scheme, awkward_urls(4000, scheme)) < 3600


@pytest.mark.once
def test_host_names_in_any_script(db):
    codes = random.Random(1).sample([*range(0xA0, 0xD800), *range(0xE000, 0x20000)], 2000)
    urls = [f"http://{chr(code)}.org/" for code in [*range(0xA0, 0x600), *codes]]
    assert compare(db, "scrapy", urls) > 3000


@pytest.mark.parametrize("scheme", SCHEMES)
def test_methods_and_bodies(db, scheme):
    url = "https://example.org/form"
    for method in ("post", "", 'a"\\\n\x7f'):
        for body in (None, "", "a=é", b"\x00\xff", bytes(range(256)) * 9):
            assert (db.value("SELECT bf_fingerprint(%s, %s, %s, %s)", url, method, body, scheme)
                    == expected(scheme, url, method, body))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_scheme_in_place_of_the_method_is_refused(db, scheme):
    message = refused(db, "22023", "SELECT bf_fingerprint('https://example.org/', %s)", scheme)
    assert f"scheme => '{scheme}'" in message


def test_text_is_utf8_in_any_database(new_database):
    db = new_database("ENCODING 'LATIN1'")
    url = "http://bücher.de/é?ü"
    assert (db.value("SELECT bf_fingerprint(%s, body => 'é')", url)
            == expected("scrapy", url, body="é"))


def test_bad_arguments(db):
    assert db.row("SELECT bf_fingerprint(NULL), bf_fingerprint('example.org')") == (None, None)
    assert "scrapy-redis" in refused(db, "22023", "SELECT bf_fingerprint('', scheme => 'redis')")
    refused(db, "22023", "SELECT bf_fingerprint('http://a/', 'GÉT')")
    refused(db, "54000", "SELECT bf_fingerprint('http://a/' || repeat('a', 9000000))")
