"""The file that marks a folder as a static site, and whose version covers all of that site."""

import msgspec

FORMAT_VERSION = 1
RECORD = "tunetab-site.json"


class SiteRecord(msgspec.Struct):
    format_version: int
    files: list[str] = []  # those that `tunetab site` wrote
