"""bf_fingerprint gives what Scrapy itself does."""

import hashlib
import json
import random
import re
import subprocess

import pytest
from scrapy import Request
from scrapy.utils.request import fingerprint, request_fingerprint
from w3lib.url import canonicalize_url

from awkward_urls import awkward_urls
from checks import refused
from current_scrapy import current_python
from real_urls import quoted_urls, real_urls

pytestmark = pytest.mark.filterwarnings("ignore::scrapy.exceptions.ScrapyDeprecationWarning")


def scrapy_redis_fingerprint(request):
    """Debian has no scrapy-redis. It hashes these three fields as JSON with sorted keys."""
    fields = {"body": request.body.hex(), "method": request.method,
              "url": canonicalize_url(request.url)}
    return hashlib.sha1(json.dumps(fields).encode()).hexdigest()


SCHEMES = {"scrapy": request_fingerprint,
           "scrapy-2.7": lambda request: fingerprint(request).hex(),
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
    assert compare(db, "scrapy", real_urls()[:15000]) > 14000


@pytest.mark.once
def test_urls_in_installed_files(db):
    urls = quoted_urls()
    random.Random(1).shuffle(urls)
    urls.sort(key=lambda url: "?" not in url)
    assert compare(db, "scrapy", urls[:10000]) > 2000


@pytest.mark.parametrize("scheme", SCHEMES)
def test_awkward_urls(db, scheme):
    assert 2000 < compare(db, scheme, awkward_urls(4000, scheme)) < 3600


CURRENT_FINGERPRINTS = """
import hashlib, json, sys
from scrapy import Request
from scrapy.utils.request import fingerprint
from w3lib.url import canonicalize_url

def both(url):
    try:
        request = Request(url)
        fields = {"body": "", "method": "GET", "url": canonicalize_url(request.url)}
        return fingerprint(request).hex(), hashlib.sha1(json.dumps(fields).encode()).hexdigest()
    except ValueError:
        return None, None

json.dump(list(map(both, json.load(sys.stdin))), sys.stdout)
"""


@pytest.mark.once
def test_current_scrapy(db):
    """Before w3lib 2.4.1, Scrapy drops the brackets of an IPv6 address and cannot fetch it."""
    urls = [url for url in [*awkward_urls(6000, 2), *real_urls()[-2000:], *real_urls()[:8000],
                            "http://U:P@a/#!/item/1"] if not re.search(r"\[.*:", url)]
    theirs = json.loads(subprocess.run([current_python(), "-c", CURRENT_FINGERPRINTS], check=True,
                                       input=json.dumps(urls), text=True,
                                       stdout=subprocess.PIPE).stdout)
    ours = db.rows("SELECT bf_fingerprint(url, scheme => 'scrapy-2.13'),"
                   " bf_fingerprint(url, scheme => 'scrapy-redis-2.13') FROM unnest(%s) url", urls)
    assert [url for url, a, b in zip(urls, ours, theirs) if list(a) != b][:10] == []
    assert sum(a is not None for a, _ in ours) > 12000


def test_a_recent_scheme_keeps_the_brackets_of_an_address(db):
    text = '{"body": "", "headers": {}, "method": "GET", "url": "http://[2001:db8::a]:81/"}'
    assert (db.value("SELECT bf_fingerprint('http://[2001:DB8::A]:81', scheme => 'scrapy-2.13')")
            == hashlib.sha1(text.encode()).hexdigest())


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


def test_text_is_utf8_in_any_database(new_database):
    db = new_database("ENCODING 'LATIN1'")
    url = "http://bücher.de/é?ü"
    assert (db.value("SELECT bf_fingerprint(%s, body => 'é', scheme => 'scrapy')", url)
            == expected("scrapy", url, body="é"))


@pytest.mark.parametrize("rest", [
    "", ", 'POST', ''::bytea", ", scheme => 'Scrapy'", ", 'scrapy-2.13'"])
def test_the_caller_names_the_scheme(db, rest):
    message = refused(db, "22023", f"SELECT bf_fingerprint('https://example.org/'{rest})")
    assert all(f"'{name}'" in message for name in [*SCHEMES, "scrapy-2.13", "scrapy-redis-2.13"])


def test_bad_arguments(db):
    call = "SELECT bf_fingerprint(%s, %s, scheme => 'scrapy-2.13')"
    assert db.value(call, None, "GET") is db.value(call, "example.org", "GET") is None
    refused(db, "22023", call, "http://a/", "GÉT")
    refused(db, "54000", call, "http://a/" + "a" * 9000000, "GET")
