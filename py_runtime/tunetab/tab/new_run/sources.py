"""The data of the run that is being set up, and where chosen files go in it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate, count, pairwise
from pathlib import PurePosixPath, PureWindowsPath

from tunetab.errors import TunetabError
from tunetab.examples import BundledExample
from tunetab.tab.new_run.messages import Slot, Upload
from tunetab.text.folders import choose_files
from tunetab.text.rows import Data

# More loose files than this are read as one folder, under one set of options.
_MOST_DATASETS_AT_ONCE = 5
_LOOSE_FILES = "files"


@dataclass(frozen=True, eq=False)
class DataFile:
    """A file or a folder. Compared by identity, since its data may be large."""

    path: str
    data: Data | None  # None: a job names it, and it has yet to be chosen
    notes: tuple[str, ...] = ()
    example: BundledExample | None = None

    @property
    def name(self) -> str:
        # This class takes both kinds of slash.
        return PureWindowsPath(self.path).name or self.path

    @property
    def size(self) -> int | None:
        if isinstance(self.data, Mapping):
            return sum(map(len, self.data.values()))
        return None if self.data is None else len(self.data)


@dataclass
class Source:
    """One of the job's datasets."""

    training: DataFile
    validation: DataFile | None = None
    values: dict[str, str] = field(default_factory=dict)  # as typed, by key within the dataset


def sort_uploads(files: Mapping[str, bytes]) -> list[Source]:
    """A dataset for each folder and each loose file. test.* beside train.* is for validation."""
    folders: dict[str, dict[str, bytes]] = {}
    for path, data in files.items():
        folder, slash, inside = path.partition("/")
        folders.setdefault(folder if slash else "", {})[inside or path] = data
    loose = folders.pop("", {})
    sources = [_folder(name, inside) for name, inside in folders.items()]
    if len(loose) > _MOST_DATASETS_AT_ONCE:
        sources.append(_folder(_LOOSE_FILES, loose))
    elif len(loose) > 1:
        names, notes = choose_files(loose, folder="the chosen files")
        separate = [Source(DataFile(name, loose[name], tuple(notes[:-1]))) for name in names]
        separate[0].validation = _held_out(loose, names, prefix="")
        sources += separate
    else:
        sources += [Source(DataFile(name, data)) for name, data in loose.items()]
    return sources


def _folder(name: str, files: Mapping[str, bytes]) -> Source:
    names, notes = choose_files(files, folder=name)
    training = DataFile(name, {inside: files[inside] for inside in names}, tuple(notes))
    return Source(training, _held_out(files, names, prefix=f"{name}/"))


def _held_out(files: Mapping[str, bytes], trained: list[str], *, prefix: str) -> DataFile | None:
    with suppress(TunetabError):  # there is no other data file
        names, _ = choose_files(files.keys() - trained, folder=prefix)
        # A test set is best left unseen while there is a validation set.
        name = min(names, key=lambda name: "test" in name.lower())
        return DataFile(prefix + name, files[name])
    return None


class Sources:
    def __init__(self) -> None:
        self.datasets: list[Source] = []

    def __iter__(self) -> Iterator[tuple[Slot, DataFile]]:
        """In the order in which a run reads them."""
        for index, source in enumerate(self.datasets):
            yield Slot(index), source.training
            if source.validation:
                yield Slot(index, "validation"), source.validation

    @property
    def missing(self) -> list[tuple[Slot, DataFile]]:
        return [(slot, file) for slot, file in self if file.data is None]

    def add(self, sources: list[Source]) -> None:
        for source in sources:
            self.datasets.append(added := Source(self._apart(source.training)))
            added.validation = source.validation and self._apart(source.validation)

    def replace(self, sources: list[Source]) -> None:
        """Files that the job is waiting for go to their places, and keep the job's options."""
        chosen = [x for source in sources for x in (source.training, source.validation) if x]
        by_name, missing = {file.name: file for file in chosen}, self.missing
        awaited = [(slot, file) for slot, file in missing if file.name in by_name]
        for slot, file in awaited:
            self._set(slot, replace(by_name.get(file.name, file), path=file.path))
        others = [x for x in sources if all(x.training.name != y.name for _, y in awaited)]
        if awaited:
            self.add(others)
        elif missing and len(chosen) == 1:
            self.put(missing[0][0], chosen[0])
        else:
            # A corrected file keeps the columns and the options that it had.
            options = {source.training.path: source.values for source in self.datasets}
            self.datasets = []
            self.add(sources)
            for source in self.datasets:
                source.values = options.get(source.training.path, {})

    def put(self, slot: Slot, file: DataFile) -> None:
        self._set(slot, self._apart(file, instead_of=slot))

    def remove(self, slot: Slot) -> None:
        if slot.role == "validation":
            self.datasets[slot.dataset].validation = None
        else:
            del self.datasets[slot.dataset]

    def _set(self, slot: Slot, file: DataFile) -> None:
        setattr(self.datasets[slot.dataset], slot.role, file)

    def _apart(self, file: DataFile, *, instead_of: Slot | None = None) -> DataFile:
        """A job tells its files apart by their paths."""
        taken = {other.path for slot, other in self if slot != instead_of}
        if file.path not in taken:
            return file
        path = PurePosixPath(file.path)
        numbered = (str(path.with_stem(f"{path.stem}-{number}")) for number in count(2))
        return replace(file, path=next(x for x in numbered if x not in taken))


def split_uploads(uploads: Sequence[Upload], attachment: bytes) -> dict[str, bytes]:
    """By path. Their bytes travel beside the command, end to end."""
    spans = pairwise(accumulate((upload.size for upload in uploads), initial=0))
    return {x.path: attachment[a:b] for x, (a, b) in zip(uploads, spans, strict=True)}
