"""A folder of results. Its manifest lists the files that stanglm wrote, and only those are ever replaced."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from stanglm.errors import StanglmError, listing
from stanglm.files import StrPath, file_hash, write_error, write_whole

MANIFEST = "manifest.json"
_LOCK = ".stanglm.lock"
_STAGE = ".stanglm-stage-"


class ResultFolder:
    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser()

    def manifest(self) -> dict[str, Any]:
        """Empty if there is none of ours."""
        try:
            manifest = json.loads((self.path / MANIFEST).read_bytes())
        except OSError, ValueError:
            return {}
        is_ours = isinstance(manifest, dict) and manifest.get("written_by") == "stanglm"
        return manifest if is_ours and isinstance(manifest.get("files"), dict) else {}

    def _holds(self, name: str, checksum: str) -> bool:
        file = self.path / name
        return Path(name).name == name and file.is_file() and not file.is_symlink() and file_hash(file) == checksum

    def is_whole(self) -> bool:
        manifest = self.manifest()
        is_finished = bool(manifest) and "replacing" not in manifest
        return is_finished and all(self._holds(*entry) for entry in manifest["files"].items())

    def own_files(self) -> dict[str, str]:
        """The files that are still as stanglm wrote them."""
        manifest = self.manifest()
        listed = [*manifest.get("files", {}).items(), *manifest.get("replacing", {}).items()]
        return {name: checksum for name, checksum in listed if self._holds(name, checksum)}

    def _nearest_existing(self) -> Path:
        return next(place for place in [self.path, *self.path.absolute().parents] if place.exists())

    def require_free(self, names: Iterable[str]) -> None:
        if not self._nearest_existing().is_dir():
            raise StanglmError(f"{self.path} cannot be a folder, because a file is in the way.")
        ours = [*self.own_files(), MANIFEST] if self.manifest() else []
        present = [name for name in [*names, MANIFEST] if os.path.lexists(self.path / name)]
        if foreign := [name for name in present if name not in ours]:
            raise StanglmError(
                f"{self.path} holds {listing(foreign)}, which stanglm did not write or which changed since. "
                "Move that away, or choose another folder."
            )

    def require_writable(self) -> None:
        """Before a fit, so that no time is spent on results that could not be kept."""
        try:
            tempfile.TemporaryFile(dir=self._nearest_existing()).close()
        except OSError as error:
            raise write_error(self.path, error) from error
        self._require_closed(self.own_files())

    def _require_closed(self, names: Iterable[str]) -> None:
        """Windows will not move a file that another program has open, even onto itself."""
        for file in (self.path / name for name in names):
            try:
                file.rename(file)
            except OSError as error:
                raise write_error(file, error) from error

    @contextmanager
    def writing(self, record: Mapping[str, Any]) -> Iterator[Path]:
        """Yields an empty folder. If the block succeeds, its files replace all those of the last run."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / _LOCK):
                for abandoned in self.path.glob(f"{_STAGE}*"):
                    shutil.rmtree(abandoned)
                with tempfile.TemporaryDirectory(prefix=_STAGE, dir=self.path) as stage:
                    yield Path(stage)
                    self._commit(Path(stage), record)
        except OSError as error:
            raise write_error(self.path, error) from error

    def _commit(self, stage: Path, record: Mapping[str, Any]) -> None:
        new = {file.name: file_hash(file) for file in sorted(stage.iterdir())}
        self.require_free(new)
        old, manifest = self.own_files(), {"written_by": "stanglm", **record, "files": new}
        self._require_closed(old)
        write_whole(stage / MANIFEST, json.dumps(manifest, indent=2, ensure_ascii=False) + "\n")
        # Should the process be killed now, this tells the next run which files are ours, and that they are not whole.
        write_whole(self.path / MANIFEST, json.dumps(manifest | {"replacing": old}))

        def move_in() -> None:
            for name in old:
                if name not in new or (stage / name).exists():
                    (self.path / name).unlink(missing_ok=True)
            for name in [*new, MANIFEST]:
                if (stage / name).exists():
                    (stage / name).replace(self.path / name)

        try:
            move_in()
        except KeyboardInterrupt:
            move_in()  # only renames are left, and stopping among them would lose both runs
            raise
