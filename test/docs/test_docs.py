"""Every SQL example in the manual runs, and does what its comments say.

test/support/examples.py tells how a page marks set-up, expected rows and expected errors.
"""

import pytest

from bloom_module import module_options
from examples import EXAMPLE, PAGES, Reader, follow_page
from harness import Redis


@pytest.fixture
def redis():
    with Redis(*module_options()) as server:
        yield server


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())],
                         ids=lambda page: page.name)
def test_examples(page, redis):
    follow_page(page.read_text(), redis)


@pytest.mark.parametrize("block", [
    "SELECT 1 / 0;",
    "SELECT 1;  -- gives 2",
    "SELECT 1;  -- fails with 22012",
    "SELECT 1 / 0;  -- fails with 42501",
    "SELECT 1",
])
def test_a_wrong_example_is_noticed(postgres, redis, block):
    with postgres.connect() as db, pytest.raises(AssertionError):
        Reader(postgres, db, redis).follow(f"```sql\n{block}\n```\n")
