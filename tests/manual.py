"""Runs the code in the manual. `python -m tests.manual` also rewrites its output, figures and reference.

A `text` block holds the output of the block before it. A `toml` block is written to the file that its first line names.
The reference's `py` blocks are signatures, and its `pycon` blocks are run as doctests.
"""

import io
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
import types
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest import mock

from distributed import LocalCluster

from stanglm.cli import main
from tests.reference_page import reference_page
from tests.support import ROOT

REFERENCE = ROOT / "docs/reference.md"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class LocalStandIn(LocalCluster):
    """Takes the place of SLURMCluster, which needs a SLURM."""

    def __init__(self, **_):
        super().__init__(n_workers=0, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")

    def scale(self, n=0, jobs=0):
        return super().scale(n + jobs)


def run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "make":  # too slow here: tests/test_make.py runs them
        subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
    elif program == "pip":  # tests/test_installation.py installs
        project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        assert set(re.findall(r"\w+", arguments[-1])) <= set(project["optional-dependencies"]), line
    else:
        assert (program, main(arguments)) == ("stanglm", 0), line


def with_fresh_output(page, folder):
    for data in ("stanglm/datasets", "tests/data"):
        shutil.copytree(ROOT / data, folder / data)
    (folder / "examples/figures").mkdir(parents=True, exist_ok=True)
    namespace, outputs = {}, []

    def run(block):
        language, code = block.groups()
        if language == "text":
            return f"```text\n{outputs[-1]}```"
        with redirect_stdout(io.StringIO()) as output:
            if language == "python":
                exec(compile(code, str(page), "exec"), namespace)
            elif language == "toml":
                Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
            elif language not in ("py", "pycon"):
                for line in code.splitlines():
                    run_command(line)
        outputs.append("".join(f"{line.rstrip()}\n" for line in output.getvalue().splitlines()))
        return block[0]

    sys.modules.setdefault("dask_jobqueue", types.ModuleType("dask_jobqueue"))
    with chdir(folder), mock.patch("dask_jobqueue.SLURMCluster", LocalStandIn, create=True):
        return BLOCK.sub(run, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in [ROOT / name for name in sys.argv[1:]] or PAGES:
        with tempfile.TemporaryDirectory() as scratch:
            fresh = reference_page() if page == REFERENCE else with_fresh_output(page, Path(scratch))
            page.write_text(fresh, encoding="utf-8")
            for figure in Path(scratch).glob("examples/figures/*"):
                shutil.copy(figure, ROOT / "examples/figures")
        print(f"Rewrote {page.relative_to(ROOT)}")
