"""Programs that follow a released manual keep working. Its pages come from the repository's history."""

import io
import subprocess
import tarfile

import pytest
from matplotlib import pyplot

from tests.manual import BLOCK, with_fresh_output
from tests.support import ROOT
from tests.waiting import DEADLINE

pytestmark = pytest.mark.slow

RELEASE = "824c0af"  # 0.1.0
PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("command-line", "formulas", "methods", "priors", "results")),
    *(f"examples/{name}.md" for name in ("guimmun", "pipeline", "sleepstudy", "small-groups", "ucbadmit")),
]


@pytest.fixture
def released(tmp_path):
    command = ["git", "archive", RELEASE, "README.md", "docs", "examples"]
    archive = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, timeout=DEADLINE).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(tmp_path, filter="data")
    yield tmp_path
    pyplot.close("all")


def test_every_page_with_python_is_listed(released):
    found = [page for page in released.rglob("*.md") if "```python" in page.read_text(encoding="utf-8")]
    assert {page.relative_to(released).as_posix() for page in found} == set(PAGES)


@pytest.mark.parametrize("page", PAGES)
def test_a_released_page_still_runs(page, released):
    blocks = BLOCK.findall(with_fresh_output(released / page, released))
    assert all(output.strip() for language, output in blocks if language == "text")
