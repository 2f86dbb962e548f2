"""The examples in the manual of 1.1 still work, as they are or after a step in CHANGELOG.md."""

import pytest

from bloom_module import module_options
from examples import follow_page
from harness import ROOT, Redis, scratch_directory
from harness.install import has_history, release_files

PAGES = ["README.md", *(f"docs/{name}.md" for name in """
    crawlers getting-started install layouts monitoring operations owned queries recipes reference
    shared troubleshooting unique upgrading variants""".split())]

# Words of the change in CHANGELOG.md, the page, and its text before and after taking the step.
STEPS = [
    ("installs only 2.0", "docs/upgrading.md", "-- gives 1.1", "-- gives 2.0"),
    ("swapping filters by name", "docs/recipes.md",
     "SELECT bf_drop('pages_seen');\nALTER FOREIGN TABLE pages_next RENAME TO pages_seen;",
     "CALL bf_rebuild('pages_seen', capacity => 1e6);"),
    ("is free again", "docs/getting-started.md", "'b.org';  -- gives 0",
     "'b.org';  -- gives 1\nDELETE FROM pages WHERE url = 'b.org';"),
    ("OPTIONS (DROP database)", "docs/operations.md",
     "ALTER FOREIGN TABLE seen OPTIONS (DROP database);", "SELECT bf_accept('seen');"),
    ("8% more memory", "docs/shared.md", "gives 1.5; 2.2; 4.1", "gives 1.5; 2.3; 4.3"),
    ("refuses new values", "docs/monitoring.md",
     "INSERT INTO seen SELECT generate_series(1, 3000);",
     "ALTER FOREIGN TABLE seen OPTIONS (SET error_rate '0.5');\n"
     "INSERT INTO seen SELECT generate_series(1, 3000);\n"
     "ALTER FOREIGN TABLE seen OPTIONS (SET error_rate '1e-9');"),
]


@pytest.fixture(scope="module")
def manual():
    if not has_history():
        pytest.skip("earlier releases come from the history in git")
    directory = scratch_directory()
    release_files("1.1", directory, "README.md", "docs")
    return directory


@pytest.mark.parametrize("page", PAGES)
def test_examples(manual, page):
    text = (manual / page).read_text()
    for change, changed_page, before, after in STEPS:
        if changed_page == page:
            assert change in (ROOT / "CHANGELOG.md").read_text() and before in text
            text = text.replace(before, after)
    with Redis(*module_options()) as redis:
        follow_page(text, redis)
