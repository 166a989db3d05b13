"""What any view can ask for. As JSON, each command carries its name in snake case under "type"."""

from msgspec import Struct

from tunetab.tab.events import snake_case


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


class ChooseFile(Command):
    """Makes it the data of New run. Its bytes travel beside the JSON."""

    name: str
