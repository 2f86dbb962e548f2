"""Django's test runner passes twice with filters that a migration makes as the recipe says."""

import re
import subprocess
import sys

import pytest

from checks import refused
from harness import ROOT

RECIPE = re.search(r"## Tests that recreate the database.*?```sql\n(.*?)```",
                   (ROOT / "docs/recipes.md").read_text(), re.DOTALL)[1]
STATEMENTS = ["CREATE EXTENSION bloomredis", RECIPE, "SELECT bf_create_owned('owned', 1000)",
              "CREATE TABLE pages (url text)", "SELECT bf_unique('pages', 'url')"]

MIGRATION = f"""
from django.db import migrations

class Migration(migrations.Migration):
    operations = [migrations.RunSQL({STATEMENTS!r})]
"""

TESTS = """
from django.db import connection
from django.test import TransactionTestCase

class Filters(TransactionTestCase):
    def test_each_starts_empty_and_remembers(self):
        with connection.cursor() as cursor:
            for is_new in (True, False):
                cursor.execute("SELECT bf_insert('visited', 'a'), bf_insert('owned', 'a')")
                self.assertEqual(cursor.fetchone(), (is_new, is_new))
                cursor.execute("INSERT INTO pages VALUES ('a')")
                self.assertEqual(cursor.rowcount, is_new)
"""


@pytest.mark.once
def test_the_runner_passes_twice(db, redis, tmp_path):
    login = db.connection.get_dsn_parameters()
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": db.database,
                "HOST": login["host"], "PORT": login["port"], "USER": login["user"],
                "OPTIONS": {"options": f"-c bloomredis.url={redis.url}"}}
    (tmp_path / "shop/migrations").mkdir(parents=True)
    for name, text in {
        "settings.py": f"SECRET_KEY = 'x'\nINSTALLED_APPS = ['shop']\n"
                       f"DATABASES = {{'default': {database!r}}}",
        "shop/__init__.py": "", "shop/tests.py": TESTS,
        "shop/migrations/__init__.py": "", "shop/migrations/0001_filters.py": MIGRATION,
    }.items():
        (tmp_path / name).write_text(text)

    for _ in range(2):
        run = subprocess.run([sys.executable, "-m", "django", "test", "--settings=settings",
                              "--noinput"], cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0 and "Ran 1 test" in run.stderr, run.stderr
        assert redis.client.exists(f"bf:test_{db.database}:public.visited")


def test_the_recipe_erases_nothing_outside_a_test_database(postgres, databases, redis):
    databases.create("shop")
    with postgres.connect("shop") as db:
        db.run("SET bloomredis.url = %s", redis.url)
        db.run(RECIPE)
        db.run("SELECT bf_insert('visited', 'a')")
        db.run("DROP FOREIGN TABLE visited")
        refused(db, "42710", RECIPE)
        db.run("SELECT bf_attach('visited', 'bf:shop:public.visited')")
        assert db.value("SELECT bf_exists('visited', 'a')")
