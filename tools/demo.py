"""`make demo`: remove repeated lines in psql, on a PostgreSQL and a Redis that exist only for this.

The first round uses the default filter in a WHERE clause, and the second adds a join. The third
guards a table, deletes a day and loads it again. In the last, several writers deliver every row
twice at once, to two kinds of index and to bf_unique.
"""

import argparse
import codecs
import csv
import io
import re
import subprocess
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from psycopg2.errors import ProgramLimitExceeded

from harness import Postgres, Redis, scratch_directory

SAMPLE_ROWS = 1_000_000
SAMPLE_DISTINCT = 600_000

# Of gzip, zip, xz and zstd.
ARCHIVE_SIGNATURES = (b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")

WRITERS = 4
BATCH_ROWS = 500

# Each batch is sorted, so that two writers never wait for each other's keys in a circle.
MAKE_BATCHES = f"""
    CREATE TABLE batches (id bigint PRIMARY KEY, urls text[]);
    INSERT INTO batches SELECT n / {BATCH_ROWS}, array_agg(url ORDER BY url)
    FROM (SELECT url, row_number() OVER () - 1 AS n FROM staging) AS numbered GROUP BY 1"""


@dataclass
class Load:
    title: str
    kept: int
    seconds: float
    redis_bytes: int


@dataclass
class Race:
    title: str
    seconds: float
    duplicates: int
    lost: int
    guard_bytes: int


def sample_lines() -> Iterator[bytes]:
    for row in range(SAMPLE_ROWS):
        page = row * 7919 % SAMPLE_DISTINCT
        yield b"https://site-%d.example.org/articles/%d" % (page % 1000, page)


def file_lines(path: Path) -> Iterator[bytes]:
    """The lines that are not blank, without their LF, CR LF or CR.

    Where most lines at the start of the file end in LF, a CR inside a line is part of its value.
    """
    with io.BufferedReader(path.open("rb", buffering=0), 2**20) as file:
        start = file.peek()
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            sys.exit(f"demo: {path} is UTF-16; save it as UTF-8")
        if start.startswith(ARCHIVE_SIGNATURES):
            sys.exit(f"demo: {path} is compressed; unpack it first")
        if start.startswith(codecs.BOM_UTF8):
            file.read(len(codecs.BOM_UTF8))
        mostly_lf = start.count(b"\n") > start.count(b"\r") - start.count(b"\r\n")

        # Latin-1 gives every byte back as it was.
        for line in io.TextIOWrapper(file, encoding="latin-1", newline="\n" if mostly_lf else ""):
            value = line.removesuffix("\n").removesuffix("\r").encode("latin-1")
            if value.strip():
                yield value


def to_text(line: bytes) -> str:
    """What a text column cannot hold goes in hex, behind a newline, which starts no real line."""
    text = line.decode(errors="replace")
    return text if text.encode() == line and "\0" not in text else "\n" + line.hex()


def from_text(text: str) -> bytes:
    return bytes.fromhex(text) if text.startswith("\n") else text.encode()


def write_csv(lines: Iterable[bytes]) -> Path:
    """Every value is quoted, so that COPY takes neither backslashes nor a lone \\. as its own."""
    path = scratch_directory() / "urls.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([to_text(line)] for line in lines)
    return path


class Demo:
    def __init__(self, postgres: Postgres, redis: Redis) -> None:
        self.postgres = postgres
        self.redis = redis
        self.db = postgres.connect()
        self.loads: list[Load] = []
        self.races: list[Race] = []

    def psql(self, command: str) -> str:
        print(textwrap.indent(f"=# {command}", "  "), flush=True)
        return self.postgres.run("psql", "--no-psqlrc", "-c", r"\timing on", "-c", command)

    def load(self, title: str, insert: str) -> None:
        result = re.search(r"INSERT 0 (\d+)\nTime: ([\d.]+)", self.psql(insert))
        assert result is not None
        self.loads.append(Load(title, int(result[1]), float(result[2]) / 1000,
                               self.redis.client.info("memory")["used_memory"]))
        print(f"  INSERT 0 {result[1]}")

    def stage(self, urls: Path) -> tuple[int, int]:
        """Return the number of rows, and of distinct ones."""
        self.psql("CREATE EXTENSION bloomredis;")
        self.psql("CREATE TABLE staging (url text,  -- spread over a week\n"
                  "   day int GENERATED ALWAYS AS (1 + abs(hashtext(url) % 7)) STORED);")
        self.psql(rf"\copy staging FROM '{urls}' (FORMAT csv, ENCODING 'UTF8')")
        rows, distinct = self.db.row("SELECT count(*), count(DISTINCT url) FROM staging")
        return rows, distinct

    def default_filter(self) -> None:
        print("\nThe default filter, in the layout of Python crawlers:")
        self.psql("CREATE TABLE pages (url text);")
        self.load("default filter",
                  "INSERT INTO pages SELECT url FROM staging WHERE bf_insert(url);")
        self.load("  second pass",
                  "INSERT INTO pages SELECT url FROM staging WHERE NOT bf_exists(url);")

    def join(self, capacity: int) -> None:
        print("\nA filter sized for the job. Rows that the join drops are not marked:")
        self.psql(f"SELECT bf_create('seen', capacity => {capacity});")
        self.psql("CREATE TABLE workdays AS SELECT generate_series(1, 5) AS day;")
        self.psql("CREATE TABLE visits (url text);")
        self.load("join with workdays",
                  "INSERT INTO visits SELECT url FROM staging JOIN workdays USING (day)\n"
                  "   WHERE bf_insert('seen', url);")
        self.load("  then all days",
                  "INSERT INTO visits SELECT url FROM staging WHERE bf_insert('seen', url);")

    def backfill(self) -> None:
        print("\nA guarded table. A day that is deleted can be loaded again:")
        self.psql("CREATE TABLE crawl (url text, day int);")
        self.psql("SELECT bf_unique('crawl', 'url');")
        self.load("guard", "INSERT INTO crawl TABLE staging;")
        print(" ", self.psql("DELETE FROM crawl WHERE day = 3;").splitlines()[1])
        self.load("  backfill of day 3", "INSERT INTO crawl TABLE staging;")

    def deliver(self, table: str, batches: range) -> None:
        with self.db.another() as writer:
            writer.run(f"PREPARE deliver AS INSERT INTO {table}"
                       " SELECT unnest(urls) FROM batches WHERE id = $1 ON CONFLICT DO NOTHING")
            for batch in batches:
                writer.run("EXECUTE deliver (%s)", batch)

    def race(self, title: str, table: str, size_query: str, distinct: int) -> None:
        """The writers go in pairs, and both of a pair insert the same batches."""
        batches = range(self.db.value("SELECT count(*) FROM batches"))
        pairs = WRITERS // 2
        started = time.monotonic()
        with ThreadPoolExecutor(WRITERS) as pool:
            writers = [pool.submit(self.deliver, table, batches[writer % pairs::pairs])
                       for writer in range(WRITERS)]
        seconds = time.monotonic() - started
        for writer in writers:
            writer.result()
        stored, different = self.db.row(f"SELECT count(*), count(DISTINCT url) FROM {table}")
        self.races.append(Race(title, seconds, stored - different, distinct - different,
                               self.db.value(size_query)))

    def concurrent_writers(self, distinct: int) -> None:
        print(f"\n{WRITERS} writers at once; two of them get each batch of {BATCH_ROWS} rows:")
        self.db.run(MAKE_BATCHES)
        self.psql("CREATE TABLE indexed (url text UNIQUE);")
        try:
            self.race("unique index", "indexed", "SELECT pg_indexes_size('indexed')", distinct)
        except ProgramLimitExceeded:
            print("  A line is too long for a unique index, which is left out.")
        self.psql("CREATE TABLE hashed (url text, EXCLUDE USING hash (url WITH =));")
        self.race("hash index", "hashed", "SELECT pg_indexes_size('hashed')", distinct)
        self.psql("CREATE TABLE guarded (url text);")
        self.psql(f"SELECT bf_unique('guarded', 'url', capacity => {max(distinct, 1000)});")
        self.race("bf_unique", "guarded", "SELECT bytes FROM bf_info('guarded_seen')", distinct)

    def save_kept(self, path: Path) -> None:
        with path.open("wb") as file, self.db.connection.cursor("kept", withhold=True) as kept:
            kept.execute("SELECT url FROM pages")
            file.writelines(from_text(url) + b"\n" for (url,) in kept)

    def print_summary(self, rows: int, distinct: int) -> None:
        print(f"\n{'':<22}{'rows in':>12}{'rows kept':>12}{'time':>10}{'Redis memory':>15}")
        for load in self.loads:
            print(f"{load.title:<22}{rows:>12,}{load.kept:>12,}{load.seconds:>8.2f} s"
                  f"{load.redis_bytes / 2**20:>12.1f} MB")
        print(f"\n{f'{WRITERS} writers':<22}{'rows in':>12}{'duplicates':>12}{'lost':>10}"
              f"{'rows a second':>15}{'size':>12}")
        for race in self.races:
            print(f"{race.title:<22}{2 * rows:>12,}{race.duplicates:>12,}{race.lost:>10,}"
                  f"{2 * rows / race.seconds:>15,.0f}{race.guard_bytes / 2**20:>9.1f} MB")
        storage = self.db.value("SELECT pg_total_relation_size('guarded_seen_storage')")
        print("Size is that of the index or the filter. The filter's storage, with its journal,"
              f" takes {storage / 2**20:.1f} MB of disk.")
        print(f"\nCounted exactly, the input has {distinct:,} distinct values, blank lines aside.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="one value a line (default: a sample)")
    parser.add_argument("--out", type=Path, help="where to write the lines that were kept")
    arguments = parser.parse_args()

    urls = write_csv(file_lines(arguments.file) if arguments.file else sample_lines())
    print("Building the extension; starting a throwaway PostgreSQL and Redis\n", flush=True)
    with Redis() as redis, Postgres(redis.url) as postgres:
        demo = Demo(postgres, redis)
        rows, distinct = demo.stage(urls)
        demo.default_filter()
        # So that the next figures for memory are those of one round alone.
        redis.client.flushall()
        demo.join(capacity=max(distinct, 1000))
        redis.client.flushall()
        demo.backfill()
        demo.concurrent_writers(distinct)
        demo.print_summary(rows, distinct)
        if arguments.out:
            demo.save_kept(arguments.out)


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
