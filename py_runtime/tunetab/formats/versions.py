"""The check that comes before all else is read, since a later version may differ in any way."""

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.nesting import shallow


class FormatVersionError(TunetabError):
    """What was stored may be whole, so it must be neither repaired nor replaced."""


class _Versioned(msgspec.Struct):
    format_version: int


def json_version(data: bytes) -> int:
    """Raises ValueError unless it is a JSON object with a `format_version`."""
    return msgspec.json.decode(shallow(data), type=_Versioned).format_version


def require_version(found: int, known: int, *, subject: str, otherwise: str = "") -> None:
    """`otherwise` is what the user can do instead of updating."""
    if found != known:
        raise FormatVersionError(
            f"{subject} has format version {found}, and this Tunetab reads version {known}. "
            f"Update Tunetab{f', or {otherwise}' if otherwise else ''}."
        )
