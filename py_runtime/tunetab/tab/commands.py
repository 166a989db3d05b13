"""What the page can ask for. As JSON, each command carries its name in snake case under "type"."""

import re

from msgspec import Struct

from tunetab.benchmark.run import Task
from tunetab.tab.events import AreaName, FormSettings, WeightFormat


def _snake_case(name: str) -> str:
    return re.sub(r"\B(?=[A-Z])", "_", name).lower()


class _Command(Struct, tag=_snake_case, forbid_unknown_fields=True):
    pass


class Cancel(_Command):
    area: AreaName


class SelectModel(_Command):
    name: str


class AddModel(_Command):
    """Looks up a Hugging Face id, and selects it."""

    name: str


class SelectFormat(_Command):
    format: WeightFormat


class DownloadModel(_Command):
    pass


class ChooseFile(_Command):
    """Its bytes travel beside the JSON."""

    name: str


class ChooseExample(_Command):
    id: str


class ChangeSettings(_Command):
    settings: FormSettings


class UsePreset(_Command):
    short: bool


class Train(_Command):
    pass


class Stop(_Command):
    pass


class Resume(_Command):
    pass


class DownloadAdapter(_Command):
    pass


class ShowRun(_Command):
    id: str


class DeleteRun(_Command):
    id: str


class Ask(_Command):
    text: str


class Compare(_Command):
    """Answers the last question again, with the adapter switched the other way."""


class StopAnswer(_Command):
    pass


class ClearChat(_Command):
    pass


class UseAdapter(_Command):
    on: bool


class SetSystemPrompt(_Command):
    text: str


class RunBenchmark(_Command):
    model: str
    task: Task
    format: WeightFormat | None = None  # None: the model's default


ModelCommand = SelectModel | AddModel | SelectFormat | DownloadModel
SetupCommand = ModelCommand | ChooseFile | ChooseExample | ChangeSettings | UsePreset
RunCommand = Train | Stop | Resume | DownloadAdapter | ShowRun | DeleteRun
ChatCommand = Ask | Compare | StopAnswer | ClearChat | UseAdapter | SetSystemPrompt
Command = Cancel | SetupCommand | RunCommand | ChatCommand | RunBenchmark
