"""Puts a site in place whole, and replaces only what an earlier site put there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.site import FORMAT_VERSION, RECORD, SiteRecord
from tunetab.formats.versions import json_version, require_version
from tunetab_server.disk import take_lock


class SiteFolder:
    """Refuses at once a path that holds anything but a site."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._earlier_files()
        if Path.cwd().is_relative_to(self.path):
            raise TunetabError(
                f"The site takes the place of {self.path}, which is the current folder or holds "
                "it. Run the command from outside it, or name a folder inside it."
            )

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(f".{self.path.name}.tunetab-{suffix}")

    def _earlier_files(self) -> set[str]:
        if not self.path.exists():
            return set()
        if not self.path.is_dir():
            raise TunetabError(f"{self.path} is a file. Name a folder for the site.")
        if not any(self.path.iterdir()):
            return set()
        try:
            data = (self.path / RECORD).read_bytes()
            require_version(
                json_version(data),
                FORMAT_VERSION,
                subject=f"The site in {self.path}",
                otherwise="name another folder",
            )
            record = msgspec.json.decode(data, type=SiteRecord)
        except (FileNotFoundError, ValueError):
            raise TunetabError(
                f"{self.path} has files in it and is not a Tunetab site (it has no readable "
                f"{RECORD}), so it was left alone. Name a new or empty folder."
            ) from None
        return {RECORD, *record.files}

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Gives an empty folder, which takes the site's place unless the block raises."""
        new, old = self._beside("new"), self._beside("old")
        with self._locked():
            try:
                self._tidy(new, old)
                new.mkdir()
                yield new
                written = sorted(x.relative_to(new).as_posix() for x in _files_in(new))
                (new / RECORD).write_bytes(msgspec.json.encode(SiteRecord(FORMAT_VERSION, written)))
                if self.path.exists():
                    self._carry_other_files(new)
                    self.path.rename(old)
                new.rename(self.path)
            finally:
                self._tidy(new, old)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        busy = f"Another command is writing a site to {self.path}."
        lock = take_lock(self._beside("lock"), writing=self.path, busy=busy)
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release, and not before
                self._beside("lock").unlink()
            lock.release()

    def _tidy(self, new: Path, old: Path) -> None:
        """Also after a kill, which between the two renames leaves the earlier site in `old`."""
        if old.exists() and new.exists():
            old.rename(self.path)
        for folder in (new, old):
            shutil.rmtree(folder, ignore_errors=True)

    def _carry_other_files(self, new: Path) -> None:
        """Such as .git, CNAME or the user's own pages. The originals stay until the swap."""
        ours = self._earlier_files()

        def skipped(folder: str, names: list[str]) -> list[str]:
            within = Path(folder).relative_to(self.path)
            return [
                name
                for name in names
                if (within / name).as_posix() in ours or holds_only_ours(within / name)
            ]

        def holds_only_ours(folder: Path) -> bool:
            inside = [x.relative_to(self.path).as_posix() for x in _files_in(self.path / folder)]
            return bool(inside) and ours.issuperset(inside)

        def keep(source: str, target: str) -> None:
            if os.path.lexists(target):
                raise TunetabError(
                    f"{source} is not of the earlier site, and the new one has a file of that "
                    "name. Move it away, and try again."
                )
            shutil.copy2(source, target)

        shutil.copytree(
            self.path, new, symlinks=True, ignore=skipped, copy_function=keep, dirs_exist_ok=True
        )


def _files_in(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
