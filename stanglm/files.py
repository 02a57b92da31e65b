"""Writes that either happen whole or leave what was there."""

import hashlib
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stanglm.errors import EngineError, StanglmError

StrPath = str | os.PathLike[str]
_WINDOWS_IN_USE = (5, 32)  # the errors of replacing, and of moving, a file that Excel or Word has open


def write_whole(target: StrPath, content: str | bytes) -> None:
    with replacing(target) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def replacing(target: StrPath) -> Iterator[Path]:
    """Yields an empty file, which takes the target's place if the block succeeds."""
    path = Path(target).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise StanglmError(f"Cannot write {target}: it is not a regular file.")
    scratch = path.with_name(f".stanglm-{secrets.token_hex(6)}.part")
    try:
        scratch.touch(exist_ok=False)
        if path.exists():  # a private file stays private
            scratch.chmod(path.stat().st_mode | stat.S_IWUSR | stat.S_IRUSR)
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path)
    except OSError as error:
        raise write_error(target, error) from error
    finally:
        if scratch.exists():
            scratch.chmod(0o600)  # Windows deletes no read-only file
            scratch.unlink()


def write_error(target: StrPath, error: OSError) -> StanglmError:
    is_bad_path = isinstance(error, FileNotFoundError | NotADirectoryError | FileExistsError | PermissionError)
    kind = StanglmError if is_bad_path else EngineError
    hint = " Is it open in another program?" if getattr(error, "winerror", None) in _WINDOWS_IN_USE else ""
    return kind(f"Cannot write {target}: {error.strerror or error}.{hint} What was there before is unchanged.")


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
