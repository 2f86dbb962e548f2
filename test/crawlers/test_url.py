"""bf_url gives one spelling for each URL, and keeps different URLs apart, in SQL and Python."""

import random
import re
from urllib.parse import unquote_to_bytes, urlsplit

import pytest

from awkward_urls import awkward_urls
from bloomredis import bf_url
from checks import refused
from real_urls import quoted_urls, real_urls

NORMAL = re.compile(r"[a-z][a-z0-9+.-]*://([\w.~!$&'()*+,;=:@/?#\[\]-]|%[0-9A-F]{2})+", re.ASCII)

# Results are stored in filters and indexes, so a change here needs an upgrade step.
SPELLINGS = {
    "http://example.org/": [
        "HTTP://Example.ORG", "http://example.org:80", "http://example.org:/",
        " http://example.org\n", "http://example.org:00080/?",
        "http://example.org#a.b:é", "http://%45xample.org/../.",
        "http://example.org?utm_source=a&&gclid&%66bclid=", "http://ＥＸＡＭＰＬＥ。org/"],
    "https://example.org/a?Z=1&a=2&a-b=&b=": ["https://example.org:443/a?b=&a=2&a-b=&utm_=&Z=1#c"],
    "http://a/?b=1&a=2&a=1": ["http://a?b=1&utm_id=3&a=2&&a=1#"],
    "http://a/#!/%C3%A9~": ["HTTP://A#!/é%7e"],
    "https://example.org:80/": ["https://example.org:080"],
    "ftp://U:p%40w@a/": ["FTP://U:p@w@A:21"],
    "ws://a/": ["ws://a:80"],
    "wss://[2001:db8::a]/": ["wss://[2001:DB8::A]:443", "wss://[2001:db8::a]"],
    "http://a/~A%2F%C3%A9%20%25%5B?%C3%A9=%26+%20": ["http://a/%7e%41%2fé %25[?é=%26+ #"],
    "http://xn--bcher-kva.de/": ["http://BÜCHER.de", "http://b%c3%bccher.de",
                                 "http://bu\u0308cher.de", "http://XN--BCHER-KVA.de"],
    "http://fa%C3%9F.de/": ["http://Faß.de"],
    "http://%D8%A7%E1%8E%A0%D8%A7/": ["http://\u0627\u13a0\u0627"],
    "http://%F0%9F%92%A9.la/": ["http://💩.LA"],
    "http://a/?UTM_X&gclid2&utm&x=gclid": [],
    "http://a//b//?c;b": [],
    "http://example.org./": [],
}

# From section 5.4 of RFC 3986, after merging with the base /b/c/d.
DOT_SEGMENTS = {
    "./g": "/b/c/g", ".": "/b/c/", "./": "/b/c/", "..": "/b/", "../": "/b/", "../g": "/b/g",
    "../..": "/", "../../g": "/g", "../../../../g": "/g", "g.": "/b/c/g.", ".g": "/b/c/.g",
    "..g": "/b/c/..g", "./../g": "/b/g", "./g/.": "/b/c/g/", "g/../h": "/b/c/h",
    "g;x=1/../y": "/b/c/y", "g?y/../x": "/b/c/g?y/../x"}

NOT_URLS = ["", " ", "Example.ORG/A#b", "//A/b", "/a/../b", "Note: é #1", "mailto:A@B", "1x://A",
            "HTTP:/A", "HTTP://", "HTTP:///a", "HTTP://a b/", "HTTP://a:x/", "HTTP://a:65536/",
            "HTTP://[::1/", "HTTP://[x]/", "HTTP://[", "HTTP://a%/", "HTTP://a\\@b/",
            "see HTTP://A", "S3://Bucket/a/../b c", "FILE:///a/../b", "HTTP://a/b\\c",
            "HTTP://a/100%", "HTTP://a/b\tc"]

# Within each line, some server or browser gives another page for every one.
DIFFERENT_PAGES = [
    ["/", "/#!/item/1", "/#!/item/2", "/#!item", "/#/a", "/#/b", "/#page=2", "/#inbox/1", "/#?a"],
    ["/#/tag/c#d", "/#/tag/c%23d"],
    ["/", "/?utm_source=a;id=1", "/?utm_source=a;id=2", "/?utm_source=a?id=1"],
    ["/?sort[b]=1&sort[a]=1", "/?sort[a]=1&sort[b]=1"],
    ["/?sort%5Bb%5D=1&sort%5Ba%5D=1", "/?sort%5Ba%5D=1&sort%5Bb%5D=1"],
    ["/?sort.b=1&sort.a=1", "/?sort.a=1&sort.b=1"],
    ["/?f=a&op=not&f=b", "/?f=a&f=b&op=not", "/?f=b&f=a&op=not"],
    ["/?id=1&ID=2", "/?ID=2&id=1"],
    ["/?b.js&a.js", "/?a.js&b.js", "/?b&a", "/?a&b", "/?a=&b="],
    ["/?b=1&a=1;b=2", "/?a=1;b=2&b=1"],
    ["/?to=/x?b=1&a=2", "/?a=2&to=/x?b=1"],
    ["/a\\b", "/a%5Cb", "/a/b", "/a%2Fb", "/a/b/"],
    ["/a\\b/../c", "/c"],
    ["/a\tb", "/a%09b", "/a\nb", "/a%0Ab"],
    ["/%u00e9", "/%25u00e9"],
    ["s3://b/r#1.csv", "s3://b/r#2.csv", "s3://b/r", "s3://b/x/../r", "s3://b/%72", "s3://b/r?"],
    ["ftp://b/r#1.csv", "ftp://b/r#2.csv"],
]


def normal(db, urls):
    """Every URL that these tests try also holds the Python client to SQL."""
    urls = list(urls)
    results = db.column("SELECT bf_url(url) FROM unnest(%s) url", urls)
    assert [(url, result) for url, result in zip(urls, results) if bf_url(url) != result][:10] == []
    return results


def test_spellings(db):
    for wanted, others in SPELLINGS.items():
        assert normal(db, [wanted, *others]) == [wanted] * (1 + len(others))
    assert (normal(db, (f"http://a/b/c/{path}" for path in DOT_SEGMENTS))
            == [f"http://a{path}" for path in DOT_SEGMENTS.values()])
    assert normal(db, NOT_URLS) == NOT_URLS


def test_different_pages_stay_apart(db):
    for line in DIFFERENT_PAGES:
        results = normal(db, (f"http://a{url}" if url[0] == "/" else url for url in line))
        assert len(set(results)) == len(line), results


def test_python_takes_the_same_tracking_lists(db):
    url = "http://a/?utm_a=&sid=1&s&%C3%A9=2&a.b=3&axb=4&s=5;t=6&=7"
    for names in ([], ["sid"], ["s*", "é"], ["*"], ["a.b", "sid=1"], [""], ["%73", "100%"]):
        assert bf_url(url, names) == db.value("SELECT bf_url(%s, %s)", url, names)
    for arguments in ([url, "sid"], [url.encode()], [None]):
        with pytest.raises(TypeError, match="must be"):
            bf_url(*arguments)


@pytest.mark.once
def test_python_agrees_on_untidy_urls_and_on_any_host_name(db):
    assert len(normal(db, quoted_urls()[:30000])) > 2000
    codes = random.Random(1).sample([*range(0x2200, 0xD800), *range(0xE000, 0x20000)], 3000)
    hosts = normal(db, (f"http://{chr(code)}.org" for code in [*range(0xA0, 0x2200), *codes]))
    assert sum("xn--" in host for host in hosts) > 5000


def test_the_tracking_list_is_replaced_row_by_row(db):
    assert db.column("""
        SELECT bf_url('http://a/?%C3%A9=2&s&sid=1&utm_a', names) FROM (VALUES
            ('{}'::text[]), ('{sid}'), ('{sie}'), ('{s*,é}'), ('{*}'), (NULL)) AS lists (names)
        """) == ["http://a/?%C3%A9=2&s&sid=1&utm_a", "http://a/?%C3%A9=2&s&utm_a",
                 "http://a/?%C3%A9=2&s&sid=1&utm_a", "http://a/?utm_a", "http://a/", None]
    refused(db, "22004", "SELECT bf_url('http://a/', '{a,NULL}')")


def test_a_normal_url_is_valid_and_stays_as_it_is(db):
    urls = awkward_urls(20000, 1)
    results = normal(db, urls)
    changed = [result for url, result in zip(urls, results) if result != url]
    assert len(changed) > 1500
    assert [result for result in changed if not NORMAL.fullmatch(result)] == []
    assert normal(db, results) == results


def meaning(url):
    """What a server is asked for."""
    parts = urlsplit(url)
    return (parts.scheme, parts.hostname,
            [unquote_to_bytes(segment) for segment in (parts.path or "/").split("/")],
            sorted(unquote_to_bytes(pair) for pair in parts.query.split("&") if pair))


@pytest.mark.once
def test_real_urls_keep_their_meaning_however_they_are_spelled(db):
    def respelled(url):
        parts = urlsplit(url)
        path = re.sub("%..|[g-z]", lambda found: found[0].lower() if len(found[0]) > 1
                      else chance.choice([found[0], f"%{ord(found[0]):x}"]), parts.path)
        return (f"{parts.scheme.upper()}://{parts.netloc.upper()}/x/..{path or '/'}"
                f"?utm_medium=a&{parts.query}&fbclid=b#{parts.fragment or 'c'}")

    chance = random.Random(1)
    urls = [url for url in chance.sample(real_urls(), 20000)
            if re.fullmatch(r"https?://[\w.-]+(/(?!.*(utm_|\./|/\.))\S*)?", url, re.ASCII)]
    results = normal(db, urls)
    assert len(urls) > 19000
    assert [url for url, result in zip(urls, results) if meaning(url) != meaning(result)] == []
    assert normal(db, map(respelled, urls)) == results


def test_it_can_key_an_index(db):
    db.run("CREATE TABLE pages (url text); CREATE UNIQUE INDEX ON pages (bf_url(url))")
    assert db.run("INSERT INTO pages SELECT unnest(%s) ON CONFLICT DO NOTHING",
                  SPELLINGS["http://example.org/"]) == 1


def test_other_encodings(new_database):
    latin = new_database("ENCODING 'LATIN1'")
    assert normal(latin, ["http://ü.de/é", "é"]) == ["http://xn--tda.de/%C3%A9", "é"]
    unknown = new_database("ENCODING 'SQL_ASCII'")
    assert unknown.value(r"SELECT bf_url(E'http://\xe9/\xf0')") == "http://%E9/%F0"


def test_long_urls(db):
    names = [f"p{n:05}=" for n in range(20000)]
    assert normal(db, ["http://a" + "/b/.." * 50000 + "?" + "&".join(reversed(names))]) == [
        "http://a/?" + "&".join(names)]
    assert db.value("SELECT length(bf_url(repeat('a ', 5000000)))") == 10000000
    refused(db, "54000", "SELECT bf_url('http://a/' || repeat('a', 9000000))")
