"""The job that is being set up: what the user has typed, and what the page adds by itself."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.formats.peft import LoraWeights
from tunetab.formats.settings import with_settings
from tunetab.tab.events import WeightFormat
from tunetab.tab.form import command_line_settings, in_form_words, read_form, typed_values
from tunetab.tab.new_run.kept import KeptDraft, KeptSource
from tunetab.tab.new_run.sources import DataFile, Source, Sources
from tunetab.text.rows import Data
from tunetab.training.job import Job, Process, read_job, write_job
from tunetab.training.objectives.settings import PARAMETERS, ObjectiveSettings, ObjectiveType
from tunetab.training.objectives.starters import STARTERS

CODE, START = "objective.code", "network.pretrained_lora_path"
_TYPE, _TEACHER = "objective.type", "objective.teacher."
_FRACTION = "train.validation_fraction"
_PASTED = "pasted"  # as the page names such data
_PATH_KEYS = {"training": "folder_path", "validation": "validation_path"}
_OF_DATASET = re.compile(r"datasets\[(\d+)\]\.(.+)")

# For software adapters: minutes rather than hours, at a rate that shows in so few steps.
_SHORT = {"train.steps": "20", "train.batch_size": "1", "train.max_length": "256"}
_SHORT_RATE = {"train.lr": "0.001"}
_SHORT_CHECKS = {
    "train.validate_every": "10",
    "sample.held_out_prompts": "1",
    "sample.sample_every": "0",
    "sample.sample_steps": "40",
}
# A software adapter's step takes seconds, beside which a checkpoint costs little.
_SOFTWARE_SAVES = {"save.save_every": "1", "save.max_step_saves_to_keep": "2"}

# With fewer examples, the run needs them all.
_FEWEST_TO_HOLD_OUT = 20
_HELD_OUT_SHARE, _MOST_HELD_OUT, _MOST_HELD_OUT_WHEN_SHORT = 0.1, 200, 4


class Start(NamedTuple):
    run: str | None
    weights: LoraWeights


class Draft:
    def __init__(self, *, software: bool) -> None:
        self.sources = Sources()
        self.software = software
        # Of the data as last read: its main examples, and whether it has pairs and prompts.
        self.examples, self.pairs, self.prompts = 0, False, False
        self.can_hold_out = True  # False: its rows are too alike to be split
        self.reset()

    def reset(self) -> None:
        self.values: dict[str, str] = {}  # as typed, by key
        self.name = ""
        self.short = self.software
        self.start: Start | None = None
        self._imported: Job | None = None
        self._imported_text: str | None = None
        self._allowed_code: str | None = None
        self._code_set_aside: str | None = None
        self._read: tuple[dict[str, str], Process, dict[str, str]] | None = None

    def load(self, job: Job, data: Mapping[str, Data], *, code_allowed: bool) -> None:
        """Takes the job exactly, and adds nothing to it. Without datasets it keeps the data."""
        allowed, process = self._allowed_code, job.process
        have = {file.path: file for _, file in self.sources if file.data is not None}

        def file(path: str) -> DataFile:
            return (
                DataFile(path, data[path]) if path in data else have.get(path, DataFile(path, None))
            )

        self.reset()
        self._imported, self.short, self.name = job, False, job.config.name or ""
        self._imported_text = write_job(job).decode()
        self._allowed_code = process.objective.code if code_allowed else allowed
        if process.datasets:
            self.sources.datasets = [
                Source(
                    file(x.folder_path or "data"),
                    file(x.validation_path) if x.validation_path else None,
                )
                for x in process.datasets
            ]
        for key, text in typed_values(process).items():
            if not key.endswith((*_PATH_KEYS.values(), "model.name_or_path")):
                self._place(key, text)

    def keep(self, *, model: str, weight_format: WeightFormat | None) -> KeptDraft:
        return KeptDraft(
            model=model,
            weight_format=weight_format,
            name=self.name,
            short=self.short,
            values=dict(self.values),
            sources=list(map(KeptSource.of, self.sources.datasets)),
            imported_job=self._imported_text,
            code_allowed=not self.code_needs_consent,
        )

    def restore(self, kept: KeptDraft) -> None:
        self._imported = read_job(kept.imported_job.encode()) if kept.imported_job else None
        self._imported_text, self._read = kept.imported_job, None
        self.name, self.short, self.values = kept.name, kept.short, kept.values
        self.sources.datasets = [source.restore() for source in kept.sources]
        self._allowed_code = kept.values.get(CODE) if kept.code_allowed else None

    def use_preset(self, *, short: bool) -> None:
        self.short = short
        for key in ("train.epochs", *_SHORT):
            self.values.pop(key, None)

    def set(self, key: str, text: str) -> None:
        if key == CODE:
            if self.code_needs_consent:
                return
            self._allowed_code = text
        self._place(key, text)

    def _place(self, key: str, text: str) -> None:
        values = self.values
        if within := _OF_DATASET.fullmatch(key):
            if int(within[1]) >= len(self.sources.datasets):  # it was removed meanwhile
                return
            values, key = self.sources.datasets[int(within[1])].values, within[2]
        if text.strip():
            values[key] = text
        else:
            values.pop(key, None)

    def map_columns(self, dataset: int, columns: Mapping[str, str]) -> None:
        source = self.sources.datasets[dataset]
        kept = {key: x for key, x in source.values.items() if not key.startswith("columns.")}
        source.values = kept | {f"columns.{part}": name for part, name in columns.items()}

    @property
    def typed(self) -> dict[str, str]:
        of_datasets = {
            f"datasets[{index}].{key}": text
            for index, source in enumerate(self.sources.datasets)
            for key, text in source.values.items()
        }
        return self.values | of_datasets

    @property
    def automatic(self) -> dict[str, str]:
        """What the page sets where the user has not."""
        if self._imported and not self.short:
            return {}
        chosen = dict(_SOFTWARE_SAVES if self.software else {})
        if self.short:
            chosen |= _SHORT | ({} if self.pairs else _SHORT_RATE)
            if "train.epochs" in self.values:
                del chosen["train.steps"]
        validates = any(source.validation for source in self.sources.datasets)
        if not validates and self.can_hold_out and self.examples >= _FEWEST_TO_HOLD_OUT:
            most = _MOST_HELD_OUT_WHEN_SHORT if self.short else _MOST_HELD_OUT
            share = min(_HELD_OUT_SHARE, most / self.examples)
            chosen[_FRACTION] = f"{share:.2g}"
        fraction = (chosen | self.values).get(_FRACTION, "")
        if validates or re.search("[1-9]", fraction):
            checks = _SHORT_CHECKS if self.short else {"sample.held_out_prompts": "3"}
            chosen |= {key: x for key, x in checks.items() if self.prompts or "sample." not in key}
        return chosen

    @property
    def holds_out_unasked(self) -> bool:
        return _FRACTION in self.automatic and _FRACTION not in self.values

    def read(self) -> tuple[Process, dict[str, str]]:
        """The job with every valid value applied, and the problem of each other one."""
        paths = {
            f"datasets[{slot.dataset}].{_PATH_KEYS[slot.role]}": file.path
            for slot, file in self.sources
        }
        values = paths | self.automatic | self.typed
        if self._read is None or self._read[0] != values:
            kept = command_line_settings(self._imported.process) if self._imported else {}
            process, problems = read_form(values, with_settings(Process(), kept))
            for key in ("steps", "epochs"):
                if getattr(process.train, key) == 0:
                    problems[f"train.{key}"] = "Train for more than 0."
            self._read = values, process, problems
        return self._read[1:]

    def job(self, process: Process, *, name: str) -> Job:
        job = (self._imported or Job()).with_process(process)
        return replace(job, config=replace(job.config, name=name or None))

    @property
    def default_name(self) -> str:
        if not self.sources.datasets:
            return ""
        file = self.sources.datasets[0].training
        return file.example.title if file.example else PurePosixPath(file.name).stem

    @property
    def objective(self) -> ObjectiveType:
        """What it comes to, or would once its settings are complete."""
        settings = self.read()[0].objective
        if settings.type != "auto":
            return settings.type
        bare = ObjectiveSettings(teacher=settings.teacher, code=settings.code)
        return bare.resolve(pairs=self.pairs)

    @property
    def objective_problem(self) -> str | None:
        try:
            self.read()[0].objective.resolve(pairs=self.pairs)
        except TunetabError as error:
            return in_form_words(str(error))
        return None

    def objective_keys(self, objective: ObjectiveType) -> tuple[str, ...]:
        """How the keys of its own settings begin."""
        numbers = tuple(f"objective.{name}" for name in PARAMETERS[objective])
        return numbers + {"distill": (_TEACHER,), "custom": (_TEACHER, CODE)}.get(objective, ())

    def choose_objective(self, objective: ObjectiveType) -> None:
        """Numbers start anew, since one name means another thing in each objective."""
        self._code_set_aside = self.values.get(CODE, self._code_set_aside)
        kept = tuple(x for x in self.objective_keys(objective) if x in (_TEACHER, CODE))
        self.values = {
            key: text
            for key, text in self.values.items()
            if not key.startswith("objective.") or key.startswith(kept)
        }
        if objective == "custom" and self._code_set_aside is None:
            self.set(CODE, next(iter(STARTERS.values())))
        elif objective == "custom":
            self.values[CODE] = self._code_set_aside or ""
        # Left to follow the data where it comes to the same.
        if objective != ObjectiveSettings().resolve(pairs=self.pairs):
            self.values[_TYPE] = objective

    @property
    def code_needs_consent(self) -> bool:
        return self.values.get(CODE) not in (None, self._allowed_code)

    @property
    def only_here(self) -> frozenset[object]:
        """What the user has pasted or written, and so has in no file."""
        loaded = self._imported.process.objective.code if self._imported else None
        code = {self.values.get(CODE)} - {None, loaded, *STARTERS.values()}
        pasted = [x for _, x in self.sources if x.data and PurePosixPath(x.path).stem == _PASTED]
        return frozenset([*code, *pasted])

    def allow_code(self, code: str) -> None:
        if code == self.values.get(CODE):
            self._allowed_code = code

    def start_from(self, start: Start | None, path: str = "") -> None:
        self.start = start
        self._place(START, path)
