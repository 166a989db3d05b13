"""A view of the page. To add one, write a subclass and list it in app.py."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import UnionType
from typing import Any, ClassVar

from tunetab.tab.commands import Command
from tunetab.tab.shell import Shell


class View(ABC):
    """Its methods are called one at a time, and return quickly: long work is an area's task.

    A failure becomes the message of the area that has the view's name.
    """

    name: ClassVar[str]  # as in its URL, #/NAME
    commands: ClassVar[type[Command] | UnionType]

    def __init__(self, shell: Shell) -> None:
        self.shell = shell
        self.area = shell.area(self.name)

    async def open(self) -> None:  # noqa: B027 (optional)
        """Called once, before the page is ready."""

    async def enter(self, params: Mapping[str, str]) -> None:  # noqa: B027
        """The URL has come to this view, or its query has changed."""

    @abstractmethod
    async def handle(self, command: Any, attachment: bytes) -> None:
        """Takes one of `commands`, and the bytes that travelled beside it."""

    async def update(self) -> None:  # noqa: B027
        """Called after every command of any view, and after `shell.changed()`."""

    @property
    def visible(self) -> bool:
        return self.shell.route.view == self.name
