"""Check that includes and calls in src/ point down the layers, and form no cycle of modules.

A module is x.c with x.h. Calls, and uses of variables, are read from the objects' symbols.
Usage: PYTHONPATH=tools python3 tools/layers.py
"""

import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path

from harness.install import build, run_quietly

# From the top. "" stands for the files directly in src/. A module that is named here has that
# layer, not its folder's: the implementations of the filter interface need its types.
LAYERS = [
    [""],
    ["api", "guard", "query"],
    ["filter"],
    ["owned", "shared"],
    ["filter/operation", "filter/handle"],
    ["pending"],
    ["store", "shmem"],
    ["options", "redis", "bloom", "url", "util"],
]
DEPTH = {folder: depth for depth, folders in enumerate(LAYERS) for folder in folders}

# What the folders above filter/ reach only through it.
HIDDEN = {"owned", "shared"}

INCLUDE = re.compile(r'^\s*#\s*include\s*["<](.+?)[">]', re.MULTILINE)

# For each module, the others that it uses, each with the headers and symbols that show it.
Uses = dict[str, dict[str, list[str]]]


def read_uses(src: Path) -> Uses:
    """`src` holds the sources, with each one's object beside it."""
    def module(path: Path) -> str:
        return str(path.resolve().relative_to(src.resolve()).with_suffix(""))

    def note(user: str, used: str, evidence: str) -> None:
        if user != used and evidence not in uses[user][used]:
            uses[user][used].append(evidence)

    files = sorted(src.rglob("*.[ch]"))
    uses: Uses = {module(path): defaultdict(list) for path in files}
    for path in files:
        for name in INCLUDE.findall(path.read_text()):
            for header in (path.parent / name, src / name):
                if header.exists():
                    note(module(path), module(header), name)
                    break

    objects = [path.with_suffix(".o") for path in files if path.suffix == ".c"]
    listing = run_quietly(["nm", "--portability", "--print-file-name", "--extern-only", *objects])
    symbols = [(module(Path(path)), name, kind)
               for path, name, kind in re.findall(r"^(.*): (\S+) (\w)", listing, re.MULTILINE)]
    definer = {name: owner for owner, name, kind in symbols if kind != "U"}
    for user, name, kind in symbols:
        if kind == "U" and name in definer:
            note(user, definer[name], name)
    return uses


def describe(uses: Uses, user: str, used: str) -> str:
    return f"{user} -> {used} ({', '.join(uses[user][used])})"


def folder_of(module: str) -> str:
    return module.partition("/")[0] if "/" in module else ""


def depth(module: str) -> int | None:
    return DEPTH.get(module, DEPTH.get(folder_of(module)))


def shortest_cycle(uses: Uses, start: str) -> list[tuple[str, str]]:
    """The steps from `start` back to itself; none if there is no way back."""
    reached = {start}
    paths: deque[tuple[str, list[tuple[str, str]]]] = deque([(start, [])])
    while paths:
        user, steps = paths.popleft()
        for used in uses[user]:
            if used == start:
                return [*steps, (user, used)]
            if used not in reached:
                reached.add(used)
                paths.append((used, [*steps, (user, used)]))
    return []


def violations(uses: Uses) -> Iterator[str]:
    for user in uses:
        user_depth = depth(user)
        if user_depth is None:
            yield f"in no layer: {user}"
            continue
        for used in list(uses[user]):
            if (used_depth := depth(used)) is not None and used_depth < user_depth:
                yield f"points up: {describe(uses, user, used)}"
                # Otherwise it would be reported again, in every cycle that it closes.
                del uses[user][used]
            elif user_depth < DEPTH["filter"] and folder_of(used) in HIDDEN:
                yield f"goes around filter/: {describe(uses, user, used)}"

    reported = set()
    for cycle in sorted(filter(None, (shortest_cycle(uses, start) for start in uses)), key=len):
        if frozenset(cycle) not in reported:
            reported.add(frozenset(cycle))
            yield "cycle:" + "".join(f"\n    {describe(uses, *step)}" for step in cycle)


if __name__ == "__main__":
    # The build that the tests use, so that its objects are usually there already.
    os.environ.setdefault("ASSERTIONS", "yes")
    try:
        sys.exit("\n".join(violations(read_uses(build("all", "unit-programs") / "src"))) or 0)
    except RuntimeError as error:
        sys.exit(str(error))
