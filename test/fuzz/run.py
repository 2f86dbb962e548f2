"""`make fuzz`: run each libFuzzer target from its seeds, for a fixed count of inputs or a time."""

import argparse
import json
import re
import shutil
import sys
from contextlib import suppress

import psycopg2

from harness import ROOT, Postgres, Redis, scratch_directory, wait_until

# Inputs in the short, repeatable run.
RUNS = {"url": 100_000, "reply": 30_000, "definition": 100_000, "bloomfilter": 50_000,
        "part": 100_000, "import": 5_000, "link": 30_000, "native": 50_000,
        "storage": 50_000, "side_key": 30_000, "register": 50_000, "staged": 30_000}

URLS = [
    b"redis://host", b"rediss://user:p%40ss@[::1]:7000, b:7001/2/", b"redis://:secret@h?db=3",
    b"redis+sentinel://a:26379,b/service/1", b"rediss+sentinel://a/s%20", b"unix://:p@/a/b?db=1",
    b"redis+unix:///s", b"redis://" + b",".join([b"h"] * 32),
]

LINKS = [
    b"HTTP://u:p%40@Example.org:80/a/./b/../%7e%2f;c?b=2&utm_x&a=+%C3%A9;d#e", b"data:,a",
    b"https://[2001:DB8::1%25x]:8/?_escaped_fragment_=%E2%82#!a", b"file:///a//..", b"ftp://[v1.a]",
    "http://Bücher。İß.de/é".encode(), "ws://b%C3%BC.אב.💩／".encode(),
]

SLOTS = (b"*2\r\n*4\r\n:0\r\n:99\r\n*3\r\n$1\r\na\r\n:7000\r\n$2\r\nid\r\n*2\r\n$-1\r\n:7001\r\n"
         b"*3\r\n:16300\r\n:16383\r\n*4\r\n$1\r\n?\r\n:7002\r\n$0\r\n\r\n*0\r\n")
REPLIES = [
    SLOTS, b"*0\r\n-MOVED 3999 ::1:7001\r\n", b"*0\r\n-ASK 1 :7002\r\n", b"+OK\r\n:-1\r\n*-1\r\n",
    b"-NOPERM no\r\n", b"$32\r\n\r\nused_memory:10\r\nmaxmemory:20\r\n\r\n", b"$3\r\nabc\r\n",
    b"%1\r\n,1.5\r\n#t\r\n", b"=7\r\ntxt:abc\r\n", b"_\r\n",
    b"$42\r\n\r\nmaster_replid:ab\r\nmaster_repl_offset:10\r\n\r\n",
]

MARKERS = [b"0" * 15 + b"7", b"a" * 16 + b" " + b"1" * 16]


def sentinel_seeds():
    """Replies to SENTINEL MASTER and GET-MASTER-ADDR-BY-NAME, alone and from two Sentinels."""
    def array(text):
        words = text.split(",")
        return f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)

    calm = array("num-slaves,1,num-other-sentinels,2,config-epoch,3") + array("a,6379")
    leading = array("config-epoch,3,failover-state,wait_promotion") + array("::1,1")
    promoted = array("config-epoch,4,failover-state,reconf_slaves") + array("b,65535")
    return [b"\xff" + answers.encode() for answers in (calm, leading + calm, calm + promoted)]


def native_seeds():
    """Each reply of a module with the one before it, since BF.DEBUG follows BF.INFO."""
    replies = re.findall("^ +(.+)", (ROOT / "test/native/replies.txt").read_text(), re.MULTILINE)
    replies.append("*14|+Capacity|:300|+Size|:9|+Number of filters|:2|+Number of items inserted|:2"
                   "|+Error rate|$4|0.01|+Expansion rate|:2|+Max scaled capacity|:700")
    return [b"\xff" + f"{first}|{second}|".replace("|", "\r\n").encode()
            for first, second in zip(replies, replies[1:])]


def make_seeds(db, redis):
    """Seeds of our own formats come from the extension, so that they cannot go out of date."""
    db.run("""
        SELECT bf_create('target', 50, 0.1, key => 'target'),
               bf_create('grown', 50, 0.1, key => 'grown'),
               bf_create('counts', 50, counting => true, key => 'counts'),
               bf_create('recent', 50, ttl => '1 day', key => 'recent'),
               bf_create_owned('owned', 50, key => 'owned'),
               bf_create_classic('classic', 'classic', bits => 8)""")
    db.run("SELECT bf_insert('target', 'a'), bf_insert('classic', 'a')")
    db.run("INSERT INTO grown SELECT generate_series(1, 3000)")
    db.run("SELECT bf_publish('owned')")
    values = db.column("SELECT bf_agg('a'::text, 5, rate)::bytea"
                       " FROM unnest('{0.1, 0.0001}'::float8[]) rate GROUP BY rate")
    parts = db.column("SELECT bf_export(filter) FROM bf_filters WHERE key <> 'bloomfilter'")
    rows = [row for path in (ROOT / "test/released").glob("owned-storage-*.json")
            for row in json.loads(path.read_text())["rows"]]
    released = [stored for path in (ROOT / "test/released").glob("stored-*.json")
                for stored in json.loads(path.read_text())["filters"].values()]
    texts = [bytes.fromhex(stored["keys"].get("k", "")) for stored in released]
    return {
        "url": URLS,
        "link": LINKS,
        "reply": [*(step + reply for reply in REPLIES for step in (b"\x02", b"\xff")),
                  *sentinel_seeds()],
        "native": native_seeds(),
        "definition": [*redis.client.mget("target", "grown", "counts", "recent", "owned"),
                       *(text for text in texts if text.startswith(b"bloomredis"))],
        "side_key": [redis.client.get("owned:owner"), *MARKERS],
        "register": [redis.client.get(key) + b"staged 1 2 3 0 5 6 1 0 7 8\n"
                     for key in redis.client.keys("*:register*")],
        "staged": [bytes([layout]) + bytes(11) + b"\1" + bytes(4 + size)
                   for layout in range(4) for size in (4, 9, 12, 16)],
        "bloomfilter": [*map(bytes, values), *(value.hex().encode() for value in values)],
        "part": list(map(bytes, parts)),
        "import": list(map(bytes, parts)),
        "storage": [kind.encode() + bytes.fromhex(data) for _, kind, data in rows],
    }


def fuzz(target, limits):
    """Return whether libFuzzer finished without a finding. One is saved under build/fuzz."""
    corpus, findings = scratch_directory(), scratch_directory()
    with Redis("--maxmemory", "32mb") as redis, Postgres(redis.url) as postgres:
        db = postgres.connect()
        db.run("CREATE EXTENSION bloomredis")
        db.run("CREATE FUNCTION bf_fuzz(VARIADIC \"any\") RETURNS int AS 'bloomredis' LANGUAGE c")
        for number, seed in enumerate(make_seeds(db, redis)[target]):
            (corpus / f"seed-{number}").write_bytes(seed)
        arguments = [target, *limits, "-timeout=60", "-max_len=4096", "-detect_leaks=0",
                     "-rss_limit_mb=4096", f"-artifact_prefix={findings}/", str(corpus)]
        db.run("SET client_min_messages = error")
        with suppress(psycopg2.OperationalError):
            db.run(f"SELECT bf_fuzz({', '.join(['%s::text'] * len(arguments))})", *arguments)
        wait_until(postgres.is_ready, "PostgreSQL to recover")
        log = postgres.log()
    done = re.search(r"^#(\d+)\s+DONE +cov: (\d+)", log, re.MULTILINE)
    if done:
        print(f"{target:<12}{int(done[1]):>12,} inputs {int(done[2]):>6} edges", flush=True)
    else:
        saved = shutil.copytree(findings, ROOT / "build" / "fuzz" / target, dirs_exist_ok=True)
        print(f"{log[-4000:]}\n{target} FAILED; the input is in {saved}", flush=True)
    return bool(done)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, help="fuzz each target this long, with a new seed")
    parser.add_argument("targets", nargs="*", help=f"some of: {' '.join(RUNS)}")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(RUNS):
        parser.error(f"no target is called {', '.join(unknown)}")
    results = [fuzz(target, [f"-max_total_time={options.seconds}"] if options.seconds
                    else ["-seed=1", f"-runs={RUNS[target]}"])
               for target in options.targets or RUNS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
