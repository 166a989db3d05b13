"""The commands and events of the New run view."""

from typing import Literal

from msgspec import Struct

from tunetab.tab.commands import ChooseFile, Command
from tunetab.tab.events import Event, ModelChoice, PlannedMemory, WeightFormat
from tunetab.tab.form import Field
from tunetab.text.report import LengthBin
from tunetab.training.objectives.settings import ObjectiveType

Role = Literal["training", "validation"]


class Slot(Struct, frozen=True):
    """A place for a file or a folder in the job."""

    dataset: int
    role: Role = "training"


class SelectModel(Command):
    name: str


class AddModel(Command):
    """Looks up a Hugging Face id, and selects it."""

    name: str


class SelectFormat(Command):
    format: WeightFormat


class DownloadModel(Command):
    pass


class Upload(Struct):
    path: str  # with forward slashes; a folder's files begin with its name
    size: int


class ChooseFiles(Command):
    """Their bytes travel beside the JSON, end to end, unless they are too many to take."""

    files: list[Upload]
    into: Slot | Literal["instead", "beside"] = "instead"  # of the data that is there


class ChooseExample(Command):
    id: str


class RemoveData(Command):
    slot: Slot


class ShowData(Command):
    slot: Slot
    example: int = 0


class MapColumns(Command):
    dataset: int
    columns: dict[str, str]  # by part


class ChangeSetting(Command):
    key: str
    text: str  # empty for the default


class NameRun(Command):
    name: str


class ChooseObjective(Command):
    objective: ObjectiveType


class AllowCode(Command):
    code: str  # as it was shown


class CheckCode(Command):
    pass


class StartFrom(Command):
    run: str | None  # None: a new adapter


class UsePreset(Command):
    short: bool


class ResetSettings(Command):
    pass


class ShowJob(Command):
    pass


class ImportJob(Command):
    """Its bytes travel beside the JSON."""

    name: str


class RestoreDraft(Command):
    text: str  # the JSON of the last `KeepDraft` before a reload


class Train(Command):
    pass


ModelCommand = SelectModel | AddModel | SelectFormat | DownloadModel
DataCommand = ChooseFile | ChooseFiles | ChooseExample | RemoveData | MapColumns
SettingCommand = ChangeSetting | NameRun | ChooseObjective | AllowCode | UsePreset | ResetSettings
JobCommand = ShowData | CheckCode | StartFrom | ShowJob | ImportJob | RestoreDraft | Train
NewRunCommand = ModelCommand | DataCommand | SettingCommand | JobCommand


class ExampleChoice(Struct, kw_only=True):
    id: str
    title: str
    description: str


class Form(Event, kw_only=True):
    """What never changes. It is sent once."""

    fields: list[Field]
    examples: list[ExampleChoice]
    suffixes: tuple[str, ...]  # of the files in a folder that are worth reading
    most_bytes: int
    starters: dict[str, str]


class Models(Event, kw_only=True):
    models: list[ModelChoice]
    selected: str
    formats: list[WeightFormat]  # that the selected model can be had in
    planned_length: int | None  # of the rows that memory is planned for; None: the data's own
    can_download: bool


class DataFile(Struct, kw_only=True):
    slot: Slot
    name: str
    size: int | None  # None: a job names it, and it has yet to be chosen
    files: int | None  # in a folder
    description: str | None
    examples: int | None


class LineNote(Struct, order=True):
    file: str
    line: int
    fate: Literal["split", "cut", "dropped", "kept"]
    reason: str


class Report(Struct, kw_only=True):
    whole: int
    split: int
    cut: int
    dropped: int
    duplicates: int
    lengths: list[LengthBin]
    tokens: int
    supervised_tokens: int
    notes: list[LineNote]  # the first ones
    unlisted_notes: int
    remarks: list[str]  # on the file's columns and the chat format


class Span(Struct):
    text: str
    learned: bool


class Preview(Struct, kw_only=True):
    index: int
    count: int
    file: str
    line: int
    sides: list[list[Span]]  # one, or a pair's chosen and rejected
    prompt_weight: float


class Column(Struct):
    name: str
    part: str | None
    sample: str


class Columns(Struct, kw_only=True):
    columns: list[Column]
    is_clear: bool
    problem: str | None


class Data(Event, kw_only=True):
    files: list[DataFile]
    shown: Slot | None
    notes: list[str]  # this and the rest are of the file that is shown
    columns: Columns | None
    report: Report | None
    preview: Preview | None
    needs_model: bool


class Settings(Event, kw_only=True):
    name: str
    default_name: str
    values: dict[str, str]  # as typed, by key
    automatic: dict[str, str]  # what an empty field comes to, where that is not its default
    problems: dict[str, str]
    objective: ObjectiveType
    objective_keys: list[str]  # the settings that it has
    unfit_objectives: list[ObjectiveType]  # for this data
    code_needs_consent: bool
    start: str | None  # the run whose adapter this one starts from
    start_path: str | None
    software: bool
    short: bool  # the short preset applies


class RunSize(Struct, kw_only=True):
    steps: int
    epochs: float
    examples: int
    held_out: int
    seconds: float | None


class Plan(Event, kw_only=True):
    size: RunSize | None
    memory: PlannedMemory | None
    warnings: list[str]
    obstacle: str | None  # why Train is off
    waiting_for: str | None  # what Train would wait for
    launching: bool  # it has been pressed, and waits
    queues: bool  # the GPU is taken
    unsaved: bool  # leaving would lose pasted data or typed code


class KeepDraft(Event):
    text: str | None  # None: it has become a run, and is not worth bringing back


class JobText(Event):
    text: str | None  # None: a job has been imported
