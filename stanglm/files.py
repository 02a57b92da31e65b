"""Writes that either happen whole or leave what was there."""

import hashlib
import os
import secrets
import shutil
from pathlib import Path

from stanglm.errors import EngineError, StanglmError

StrPath = str | os.PathLike[str]
_WINDOWS_IN_USE = (5, 32)  # the errors of replacing, and of moving, a file that Excel or Word has open


def write_whole(target: StrPath, content: str | bytes | memoryview) -> None:
    path = Path(target).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise StanglmError(f"Cannot write {target}: it is not a regular file.")
    scratch = path.with_name(f".stanglm-{secrets.token_hex(6)}.part")
    try:
        with scratch.open("xb") as file:
            if path.exists():
                shutil.copymode(path, scratch)  # a private file stays private
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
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
