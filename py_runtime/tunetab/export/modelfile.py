"""An Ollama Modelfile. Ollama prompts by a Go template, which is derived from the Jinja one."""

import json
import re

from tunetab.errors import TunetabError
from tunetab.export.chat_files import ExportedChat
from tunetab.generation.completion import CompletionParams

MODELFILE = "Modelfile"

_MARK = re.compile(r"TunetabText\d")
_IF_LAST = "if eq (len (slice $.Messages $i)) 1"


def _survives(text: str) -> bool:
    """A Modelfile has no escapes, and its parser drops whatever Go does not count as printable."""
    return re.sub("[\n\t]", "", text).isprintable() and '"""' not in text


def _go_string(text: str) -> str:
    """Safe inside a Modelfile, whatever the text."""
    escaped = (
        c if c.isprintable() and c not in '"\\' else "\\n" if c == "\n" else f"\\U{ord(c):08x}"
        for c in text
    )
    return f'"{"".join(escaped)}"'


def _go_text(text: str) -> str:
    plain = _survives(text) and not re.search('[{}"]', text)
    return text if plain else f"{{{{ {_go_string(text)} }}}}"


def _around_messages(chat: ExportedChat, turns: int, *, system: bool) -> list[str]:
    """The text before, between and after the messages of a conversation."""
    roles = ["system"] * system + (["user", "assistant"] * turns)[:turns]
    text = chat.prompt_text(
        [{"role": x, "content": f"TunetabText{n}"} for n, x in enumerate(roles)]
    )
    if _MARK.findall(text) != [f"TunetabText{n}" for n in range(len(roles))]:
        raise TunetabError("it repeats or reorders messages")
    # Ollama puts the BOS before the prompt itself.
    bos = "" if chat.bos_id is None else chat.format.tokenizer.decode([chat.bos_id])
    return _MARK.split(text.removeprefix(bos))


def _go_template(chat: ExportedChat, *, default_system: str) -> str:
    start, *between, end = _around_messages(chat, 5, system=False)
    to_answer, to_question = between[:2]
    if between[2:] != between[:2] or _around_messages(chat, 1, system=False) != [start, end]:
        raise TunetabError("it writes a turn differently by its place")
    opening = _go_text(start)
    try:
        before, after, *rest = _around_messages(chat, 5, system=True)
        if rest != [*between, end]:
            raise TunetabError("a system message changes its later turns")
    except TunetabError:
        if chat.prompting.system_prompt:
            raise
    else:
        if default_system:
            opening = _go_text(before) + _go_text(default_system) + _go_text(after)
        given = f"{_go_text(before)}{{{{ .System }}}}{_go_text(after)}"
        opening = f"{{{{ if .System }}}}{given}{{{{ else }}}}{opening}{{{{ end }}}}"
    return "".join(
        [
            opening,
            '{{ range $i, $_ := .Messages }}{{ if eq .Role "user" }}{{ .Content }}',
            f"{{{{ {_IF_LAST} }}}}{_go_text(end)}{{{{ end }}}}",
            '{{ else if eq .Role "assistant" }}',
            # A last answer is one that the model is to go on with.
            f"{{{{ {_IF_LAST} }}}}{_go_text(end)}{{{{ .Content }}}}",
            f"{{{{ else }}}}{_go_text(to_answer)}{{{{ .Content }}}}{_go_text(to_question)}",
            "{{ end }}{{ end }}{{ end }}",
        ]
    )


def write_modelfile(chat: ExportedChat, *, gguf_name: str) -> bytes:
    """Raises a TunetabError with the reason, if no Go template gives the same prompts."""
    system = chat.prompting.system_prompt
    if system not in chat.prompt_text(chat.conversation("Hello")):
        system = system.strip()  # as the Jinja template does, and no Go template can
    # Any other system prompt goes inside the template, as an escaped string.
    declared = _survives(system) and not system.endswith('"')
    template = _go_template(chat, default_system="" if declared else system)
    lines = [f"FROM ./{gguf_name}", f'TEMPLATE """{template}"""']
    if system and declared:
        lines.append(f'SYSTEM """{system}"""')
    # The GGUF file names every stop token by its id too.
    stops = (chat.format.tokenizer.decode([token]) for token in chat.stop_ids)
    lines += [
        f'PARAMETER stop "{stop}"' for stop in stops if stop.isprintable() and '"' not in stop
    ]
    # Ollama's own defaults differ: its repeat penalty of 1.1 spoils formats that repeat, like JSON.
    ours = CompletionParams()
    sampling = {name: getattr(ours, name) for name in ("temperature", "top_k", "top_p", "min_p")}
    sampling["repeat_penalty"] = ours.penalty_repeat
    lines += [f"PARAMETER {name} {json.dumps(value)}" for name, value in sampling.items()]
    return "".join(f"{line}\n" for line in lines).encode()
