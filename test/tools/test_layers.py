"""The check of src/'s layers, on small trees that break each of its rules."""

import subprocess

import pytest

from layers import read_uses, violations

CALLS = "int {1}(void); int {0}(void) {{ return {1}(); }}"


@pytest.mark.parametrize("files, expected", [
    ({"api/a.c": '#include "api/a.h"\n#include "util/b.h"\n' + CALLS.format("a", "b"),
      "api/a.h": "", "util/b.h": "", "util/b.c": CALLS.format("b", "rand")}, []),
    ({"util/a.c": '#include "store/flat/b.h"', "store/flat/b.h": ""},
     ["points up: util/a -> store/flat/b (store/flat/b.h)"]),
    ({"store/a.c": CALLS.format("a", "b"), "shared/b.c": CALLS.format("b", "a")},
     ["points up: store/a -> shared/b (b)"]),
    ({"redis/a.c": "extern int b; int *a = &b;", "main.c": "int b;"},
     ["points up: redis/a -> main (b)"]),
    ({"redis/a.c": CALLS.format("a", "b"), "redis/b.c": CALLS.format("b", "c"),
      "util/c.c": '#include "redis/a.h"\n' + CALLS.format("c", "rand"), "redis/a.h": ""},
     ["cycle: redis/a -> redis/b (b) redis/b -> util/c (c) util/c -> redis/a (redis/a.h)"]),
    ({"shared/a.c": '#include "b.h"', "shared/a.h": "", "shared/b.h": '#include "a.h"'},
     ["cycle: shared/a -> shared/b (b.h) shared/b -> shared/a (a.h)"]),
    ({"misc/a.c": ""}, ["in no layer: misc/a"]),
    ({"guard/a.c": '#include "owned/b.h"', "owned/b.h": '#include "filter/handle.h"',
      "filter/handle.h": ""}, ["goes around filter/: guard/a -> owned/b (owned/b.h)"]),
], ids=["sound", "include up", "call up", "variable up", "mixed cycle", "include cycle", "folder",
        "around the interface"])
def test_violations(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    for source in tmp_path.rglob("*.c"):
        subprocess.run(["gcc", "-c", f"-I{tmp_path}", source], cwd=source.parent, check=True)
    assert [" ".join(found.split()) for found in violations(read_uses(tmp_path))] == expected
