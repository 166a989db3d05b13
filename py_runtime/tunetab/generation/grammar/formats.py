"""The values of `format`. Each pattern matches only valid values, in their usual spelling."""

_YEAR = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_MULTIPLE_OF_FOUR = r"(0[48]|[2468][048]|[13579][26])"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = rf"({_YEAR}-{_DAY}|(\d\d{_MULTIPLE_OF_FOUR}|{_MULTIPLE_OF_FOUR}00)-02-29)"
_MINUTE = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_MINUTE}:[0-5]\d(\.\d{{1,9}})?(Z|[+-]{_MINUTE})"

_N = r"\d{1,4}"
_HOURS = rf"T({_N}H({_N}M({_N}S)?)?|{_N}M({_N}S)?|{_N}S)"
_DAYS = rf"({_N}Y({_N}M({_N}D)?)?|{_N}M({_N}D)?|{_N}D)"

# Short enough that an address keeps within the 254 characters that mail allows.
_LABEL = r"[a-zA-Z0-9](-?[a-zA-Z0-9]){0,23}"
_DOMAIN = rf"({_LABEL}\.){{1,3}}[a-zA-Z]{{2,24}}"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_URI_CHARACTER = r"([\w.~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})"
_PORT = r"(:[1-9]\d{0,3})?"

_HEX = "[0-9a-fA-F]"
_GROUP = rf"{_HEX}{{1,4}}"


def _groups(most: int) -> str:
    return rf"({_GROUP}(:{_GROUP}){{0,{most - 1}}})?" if most else ""


_SHORT_IPV6 = "|".join(f"{_groups(before)}::{_groups(7 - before)}" for before in range(8))

STRING_FORMATS = {
    name: f"^({pattern})$"
    for name, pattern in {
        "date": _DATE,
        "time": _TIME,
        "date-time": f"{_DATE}T{_TIME}",
        "duration": f"P({_DAYS}({_HOURS})?|{_HOURS}|{_N}W)",
        "email": rf"[\w+-]{{1,20}}(\.[\w+-]{{1,20}}){{0,2}}@{_DOMAIN}",
        "hostname": rf"{_LABEL}|{_DOMAIN}",
        "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
        "ipv6": rf"{_GROUP}(:{_GROUP}){{7}}|{_SHORT_IPV6}",
        "uri": rf"https?://{_DOMAIN}{_PORT}([/?]{_URI_CHARACTER}{{0,500}})?(#{_URI_CHARACTER}{{0,100}})?",
        "uuid": rf"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
        "uuid4": rf"{_HEX}{{8}}-{_HEX}{{4}}-4{_HEX}{{3}}-[89abAB]{_HEX}{{3}}-{_HEX}{{12}}",
    }.items()
}
INTEGER_FORMATS = {"int32": (-(2**31), 2**31 - 1), "int64": (-(2**63), 2**63 - 1)}
# These say how to show or store a value, and rule none out.
DESCRIPTIVE_FORMATS = {"password", "path", "double"}
