import ast
import subprocess
import sys

from tests.support import ROOT

LAYERS = [
    "errors",
    "notices",
    "files",
    "seeds",
    "parallel",
    "executors",
    "arrays",
    "spilling",
    "reading",
    "model",
    "mle",
    "programs",
    "engine",
    "bayes",
    "fitting",
    "prediction",
    "validation",
    "summaries",
    "storage",
    "report",
    "api",
    "pipeline",
    "cli",
    "__main__",
]
ONLY_IMPORTER = {"formulaic": "model", "cmdstanpy": "engine", "stanli": "engine"}


def imports():
    for file in (ROOT / "stanglm").rglob("*.py"):
        layer = file.relative_to(ROOT / "stanglm").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom) and layer != "__init__":
                for alias in node.names:
                    yield layer, f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")


def test_imports_run_one_way():
    for layer, (package, *rest) in imports():
        if package == "stanglm" and rest:
            assert LAYERS.index(rest[0]) <= LAYERS.index(layer), (layer, rest)
        assert ONLY_IMPORTER.get(package, layer) == layer, (layer, package)


def test_help_loads_no_heavy_library():
    code = "import sys, stanglm.cli; stanglm.cli.parser().format_help(); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
