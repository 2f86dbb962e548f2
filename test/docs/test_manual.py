"""The manual is complete, and its links and its Python are right."""

import hashlib
import re

import pytest

from checks import URL, data_keys, urls
from examples import PAGES, Reader, sections
from harness import ROOT

REFERENCE = "".join((ROOT / "docs" / page).read_text()
                    for page in ("reference.md", "monitoring.md"))


def python_of(page):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return code


def undocumented(names):
    assert names
    return {name for name in names if not re.search(rf"\b{re.escape(name)}\b", REFERENCE)}


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)}


def test_the_reference_names_every_function_and_argument(db):
    functions = db.rows("""
        SELECT proname, proargnames FROM pg_proc
        WHERE starts_with(proname, 'bf_') AND 'internal'::regtype <> ALL (proargtypes)
          AND proname NOT IN ('bf_handler', 'bf_validator', 'bf_agg_step')
        """)
    assert not undocumented({word for name, words in functions for word in [name, *(words or [])]})


def test_the_reference_gives_every_setting_and_its_default(db):
    db.run("LOAD 'bloomredis'")
    settings = db.rows("SELECT name, CASE name WHEN 'bloomredis.url' THEN boot_val"
                       " ELSE current_setting(name) END FROM pg_settings"
                       " WHERE name LIKE 'bloomredis.%'")
    assert dict(settings) == dict(
        re.findall(r"^\| `(bloomredis\.\w+)` \| (?:empty|`(.*?)`) \|", REFERENCE, re.MULTILINE))


def test_the_architecture_names_every_folder_and_only_real_files():
    page = (ROOT / "docs/architecture.md").read_text()
    sources = list(ROOT.glob("src/*/**/*.[ch]"))
    assert {path.parent.name for path in sources} <= set(re.findall(r"(\w+)/`", page))
    assert [name for name in re.findall(r"`([\w/]+\.[ch])`", page)
            if not any(path.match(name) for path in sources)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


@pytest.mark.parametrize("page, create, parameters", [
    ("format.md", "bf_create_classic('seen', 'k', blocks => 3, bits => 16)",
     {"blocks": 3, "bits": 16}),
    ("reference.md", "bf_create_keyed('seen', 'k', 1000)", {"size": 9585, "hashes": 6}),
], ids=["classic", "keyed"])
def test_the_python_of_the_layouts_gives_the_same_bits(db, redis, page, create, parameters):
    scope = {"hashlib": hashlib}
    exec(python_of(page), scope)
    db.run(f"SELECT {create}; INSERT INTO seen SELECT {URL} FROM generate_series(1, 50) n")
    places = [scope["locate"](url, "k", **parameters) for url in urls(1, 50)]
    bits = {(key, offset) for key, offsets in places for offset in offsets}
    assert all(redis.client.getbit(*bit) for bit in bits)
    assert sum(map(redis.client.bitcount, data_keys(redis.client))) == len(bits)


def test_the_first_crawler_skips_what_the_load_and_the_trigger_stored(postgres, db, redis,
                                                                      monkeypatch):
    reader = Reader(postgres, db, redis)
    reader.follow("".join(list(sections("getting-started.md").values())[1:]))
    monkeypatch.chdir(reader.directory)
    exec(python_of("getting-started.md").replace("redis://127.0.0.1:6379", redis.url), {})
    reader.run("TRUNCATE staging;\n\\copy staging FROM 'tonight.csv' CSV")
    assert db.column("SELECT url FROM staging") == ["e.org"]
    assert db.run("INSERT INTO pages SELECT * FROM staging WHERE bf_insert('seen', url)") == 1


def test_seed_zero_is_as_weak_as_the_manual_says(db):
    db.run("SELECT bf_create_classic('seen', 'k', hashes => 1)")
    db.run(f"INSERT INTO seen SELECT {URL} FROM generate_series(1, 1000) n")
    assert db.value(f"SELECT avg(bf_exists('seen', {URL})::int)"
                    " FROM generate_series(1001, 6000) n") > 0.8
