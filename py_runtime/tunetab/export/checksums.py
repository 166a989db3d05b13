"""The list of an export's files, as `sha256sum --check` reads it."""

from collections.abc import Mapping

CHECKSUMS_FILE = "SHA256SUMS"


def checksum_list(digests: Mapping[str, str]) -> bytes:
    return "".join(f"{digest}  {name}\n" for name, digest in sorted(digests.items())).encode()


def listed_names(listing: str) -> list[str]:
    return [line.partition("  ")[2] for line in listing.splitlines()]
