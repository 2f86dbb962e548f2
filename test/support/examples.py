r"""Runs the examples of a page of the manual, top to bottom, in one superuser session.

Every block fenced as `sql` is run. A statement ends with a semicolon at the end of a line, and a
line that starts with a backslash goes to psql, in a scratch directory. A page can also say:

    SELECT 1, true;  -- gives 1, t      The rows it must return: columns apart by ", ", rows by "; "
    TABLE seen;  -- fails with 0A000    The SQLSTATE it must raise
    <!-- setup: CREATE TABLE t (); -->  Statements that readers need not see; may span lines
    <!-- redis: ACL SETUSER a on -->    The same for one Redis command

Every quoted Redis URL is replaced by that of the test's own server.
"""

import re
import shlex
from dataclasses import dataclass

import psycopg2

from harness import ROOT, Postgres, scratch_directory

EXAMPLE = re.compile(r"^ *```sql\n(?P<sql>.*?)^ *```|<!-- setup:(?P<setup>.*?)-->"
                     r"|<!-- redis:(?P<redis>.*?)-->", re.MULTILINE | re.DOTALL)
STATEMENT_END = re.compile(r";\s*(?:-- (?:gives (?P<rows>.*)|fails with (?P<state>\w{5}).*|.*))?$")
REDIS_URL = re.compile(r"'(?:rediss?(?:\+sentinel)?|unix)://[^']*'")

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "test/README.md",
         *sorted(ROOT.glob("docs/*.md"))]


def sections(page):
    """The text of each section of a page in docs/, by its heading."""
    return dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (ROOT / "docs" / page).read_text(),
                           re.MULTILINE))


RECIPES = sections("recipes.md")


@dataclass
class Statement:
    sql: str
    rows: str | None = None
    sqlstate: str | None = None


def blocks(text):
    """The code of each example and set-up in a part of a page."""
    return [example[example.lastgroup] for example in EXAMPLE.finditer(text)]


def statements(block):
    pending = ""
    for line in block.strip().splitlines():
        pending += line + "\n"
        end = STATEMENT_END.search(line)
        if line.lstrip().startswith("--") or pending.count("$$") % 2:
            continue
        if line.lstrip().startswith("\\"):
            yield Statement(line.strip())
            pending = ""
        elif end:
            yield Statement(pending, end["rows"], end["state"])
            pending = ""
    assert not re.sub(r"--.*", "", pending).strip(), f"no semicolon after: {pending}"


def shown(value):
    """Much as psql prints it."""
    if isinstance(value, list):
        return "{" + ",".join(map(shown, value)) + "}"
    if isinstance(value, bool):
        return "t" if value else "f"
    return "NULL" if value is None else str(value)


class Reader:
    """Someone who types a page's examples into `db`."""

    def __init__(self, postgres, db, redis):
        self.postgres = postgres
        self.db = db
        self.redis = redis
        self.directory = scratch_directory()

    def follow(self, text):
        for example in EXAMPLE.finditer(text):
            if example.lastgroup == "redis":
                self.redis.client.execute_command(*shlex.split(example["redis"]))
            else:
                self.run(example[example.lastgroup])

    def run(self, block):
        for statement in statements(REDIS_URL.sub(f"'{self.redis.url}'", block)):
            if statement.sql.startswith("\\"):
                self.postgres.run("psql", "-Xq", "--set=ON_ERROR_STOP=1", database=self.db.database,
                                  stdin=f"\\cd {self.directory}\n{statement.sql}\n")
            else:
                self._check(statement)

    def _check(self, statement):
        try:
            rows = self.db.rows(statement.sql)
        except psycopg2.Error as error:
            assert statement.sqlstate and error.pgcode == statement.sqlstate, (
                f"{statement.sql}{error.pgcode} {error}")
            return
        assert statement.sqlstate is None, f"no error from: {statement.sql}"
        if statement.rows is not None:
            got = "; ".join(", ".join(map(shown, row)) for row in rows)
            assert got == statement.rows.strip(), f"{statement.sql}gave {got}"


def follow_page(text, redis):
    """Each page has its own server, since examples make roles and alter the system."""
    with Postgres(redis.url) as postgres, postgres.connect() as db:
        if "\nCREATE EXTENSION bloomredis" not in text:
            db.run("CREATE EXTENSION bloomredis")
        Reader(postgres, db, redis).follow(text)
