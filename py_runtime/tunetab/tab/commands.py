"""What the page can ask for. As JSON, each command carries its name in snake case under "type"."""

from msgspec import Struct

from tunetab.tab.events import FormSettings, WeightFormat, snake_case


class Command(Struct, tag=snake_case, forbid_unknown_fields=True):
    pass


class Cancel(Command):
    area: str


class Navigate(Command):
    """The page's URL is now #/VIEW?PARAMS."""

    view: str
    params: dict[str, str] = {}


class Update(Command):
    """From Python itself. Queued, so that nothing changes under a command that is half done."""


class Refresh(Command):
    """From Python itself: the stored runs may have changed."""


class SelectModel(Command):
    name: str


class AddModel(Command):
    """Looks up a Hugging Face id, and selects it."""

    name: str


class SelectFormat(Command):
    format: WeightFormat


class DownloadModel(Command):
    pass


class ChooseFile(Command):
    """Its bytes travel beside the JSON."""

    name: str


class ChooseExample(Command):
    id: str


class ChangeSettings(Command):
    settings: FormSettings


class UsePreset(Command):
    short: bool


class Train(Command):
    pass


class Stop(Command):
    pass


class Resume(Command):
    pass


class DeleteRun(Command):
    id: str


ModelCommand = SelectModel | AddModel | SelectFormat | DownloadModel
SetupCommand = ModelCommand | ChooseFile | ChooseExample | ChangeSettings | UsePreset | Train
RunCommand = Stop | Resume | DeleteRun
