"""A Python with conda-forge's Scrapy and redis-py, which are years newer than Debian's."""

import functools
import shutil
import subprocess

import pytest

from harness import ROOT


@functools.cache
def current_python():
    if not shutil.which("micromamba"):
        pytest.skip("current Scrapy is installed with micromamba")
    programs = subprocess.run(
        [ROOT / "tools/conda-programs.sh", "scrapy=2.14", "redis-py", "python-xxhash", "pynacl"],
        check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    return f"{programs}/python"
