"""An MkDocs hook that lays the site out as the repository is, so that the same links work in both."""

import re
from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PUBLISHED = (
    "README.md",
    "CHANGELOG.md",
    "LICENSE",
    "docs/*.md",
    "examples/*.md",
    "examples/figures/*",
    "stanglm/datasets/README.md",
)


def on_files(files, config):
    theme = [file for file in files if Path(file.src_dir) != Path(config.docs_dir)]
    paths = [path.relative_to(ROOT).as_posix() for pattern in PUBLISHED for path in sorted(ROOT.glob(pattern))]
    return Files([*theme, *(File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths)])


def on_page_markdown(markdown, **_):
    """In a table, GitHub needs a backslash before each bar of a formula, and MkDocs would print it."""

    def unescaped(row):
        return re.sub(r"`[^`]+`", lambda code: code[0].replace(r"\|", "|"), row[0])

    return re.sub(r"^\|.*", unescaped, markdown, flags=re.MULTILINE)
