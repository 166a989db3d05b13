"""The chat template and stop tokens, made to prompt elsewhere as Tunetab prompted in training."""

import json
from collections.abc import Mapping
from typing import Any, Self

from tunetab.export.request import Export, Prompting
from tunetab.generation.prompts import first_turn
from tunetab.text.chat import ChatFormat
from tunetab.text.chat_settings import read_chat_settings

TEMPLATE_FILE = "chat_template.jinja"

# The only escapes that llama.cpp's Jinja shares with Python's.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


def _literal(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def json_file(content: object) -> bytes:
    return (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode()


class ExportedChat:
    def __init__(
        self,
        files: Mapping[str, bytes],
        config: Mapping[str, Any],
        prompting: Prompting,
        *,
        for_llama_cpp: bool,
    ) -> None:
        self.files = files
        self.prompting = prompting
        chat = self.format = ChatFormat(files, config=config)
        self.settings = read_chat_settings(files, config=config, tokenizer=chat.tokenizer)
        # The model's own end comes first, since readers that know one end take that.
        self.stop_ids = list(dict.fromkeys([*self.settings.eos_ids, *sorted(chat.stop_ids)]))

        # Every line of ours ends in a tag, so trim_blocks drops its newline and no more.
        lines = []
        if self.settings.template is None:
            ids = {"start_text": chat.tokenizer.start_ids, "eos_token": self.stop_ids[:1]}
            lines += [
                f"{{%- set {name} = {_literal(chat.tokenizer.decode(tokens))} %}}\n"
                for name, tokens in ids.items()
            ]
        self._bare_template = "".join(lines) + chat.template_source
        if prompting.thinking is not None and "enable_thinking" in chat.template_source:
            # llama.cpp always sets enable_thinking, and to true unless it is told otherwise.
            switch = "override_thinking" if for_llama_cpp else "enable_thinking"
            choice = f"{switch} if {switch} is defined else {json.dumps(prompting.thinking)}"
            lines.append(f"{{%- set enable_thinking = {choice} %}}\n")
        if prompting.system_prompt:
            message = f'{{"role": "system", "content": {_literal(prompting.system_prompt)}}}'
            lines.append(
                '{%- if messages and messages[0]["role"] != "system" %}'
                f"{{%- set messages = [{message}] + messages %}}{{%- endif %}}\n"
            )
        self.template = "".join(lines) + chat.template_source
        self.prompt_text(self.conversation("Hello"))  # a template may refuse a system message

    @classmethod
    async def load(cls, export: Export) -> Self:
        source, gguf = export.base, export.format.startswith("gguf")
        files = {name: await source.read_file(name) for name in source.manifest.files}
        return cls(files, source.manifest.config, export.prompting, for_llama_cpp=gguf)

    def conversation(self, question: str) -> list[dict[str, str]]:
        return first_turn(question, system=self.prompting.system_prompt)

    def prompt_text(self, messages: list[dict[str, str]], template: str | None = None) -> str:
        """What Tunetab prompts with now, or what another template makes of the messages."""
        return self.format.prompt_text(
            messages,
            thinking=bool(self.prompting.thinking),
            template=template or self._bare_template,
        )

    @property
    def bos_id(self) -> int | None:
        """The token that a runtime should put before a text: only one that chat starts with too."""
        tokenizer = self.format.tokenizer
        prompt = self.format.prompt_ids(self.conversation("Hello"))
        return prompt[0] if tokenizer.start_ids == prompt[:1] else None

    def template_file(self) -> dict[str, bytes]:
        """For an adapter, whose base brings the tokenizer: nothing if its template will do."""
        unchanged = self.template == self.settings.template
        return {} if unchanged else {TEMPLATE_FILE: self.template.encode()}

    def tokenizer_files(self) -> dict[str, bytes]:
        """For a model that transformers loads."""
        files = {**self.files, TEMPLATE_FILE: self.template.encode()}
        files.pop("chat_template.json", None)
        settings = json.loads(files.get("tokenizer_config.json", "{}"))
        if "chat_template" in settings and self.template_file():
            files["tokenizer_config.json"] = json_file(settings | {"chat_template": self.template})
        generation = json.loads(files.get("generation_config.json", "{}"))
        # With this mark, transformers makes the settings afresh from config.json.
        generation.pop("_from_model_config", None)
        files["generation_config.json"] = json_file(generation | {"eos_token_id": self.stop_ids})
        return files
