"""A model's chat format: the ids that chat feeds it, and the ids and labels that train it."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.manifest import ModelSource
from tunetab.text.added_tokens import TokenFinder, unquote
from tunetab.text.chat_settings import FILE_NAMES, read_chat_settings
from tunetab.text.messages import Message, read_message
from tunetab.text.template import ChatTemplate
from tunetab.text.tokenizer import Tokenizer
from tunetab.text.tools import as_json

NO_LOSS = -100

# For a model without a template. It needs no token that pretraining left untrained.
_PLAIN_TEMPLATE = (
    "{{ start_text }}{% for message in messages %}"
    "{{ message.role | capitalize }}:\n{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' else '\n\n' }}"
    "{% endfor %}{{ 'Assistant:\n' if add_generation_prompt else '' }}"
)
_END_OF_DOCUMENT = ("<|endoftext|>", "<|end_of_text|>")
_THINK_TAGS = re.compile("</?think>")

_Turns = list[dict[str, Any]]
_Tools = Sequence[Mapping[str, Any]] | None


class LabelledIds(msgspec.Struct):
    input_ids: list[int]
    labels: list[int]  # aligned with input_ids: the id where it carries loss, else NO_LOSS
    answers: tuple[int, ...] = ()  # the index of the message behind each run of loss


class ChatFormat:
    def __init__(self, files: Mapping[str, bytes], *, config: Mapping[str, Any]) -> None:
        """`files` are the model's tokenizer files by name, and `config` is its config.json."""
        if "tokenizer.json" not in files:
            raise TunetabError("The model has no tokenizer.json.")
        tokenizer = self.tokenizer = Tokenizer(
            files["tokenizer.json"], files.get("tokenizer_config.json")
        )
        settings = read_chat_settings(files, config=config, tokenizer=tokenizer)
        self.generation_config = files.get("generation_config.json", b"{}")
        eos = tokenizer.decode(settings.eos_ids[:1])
        self.format_note: str | None = None  # says so when the format is not the model's own
        named_tokens = self._named_tokens = settings.named_tokens
        if settings.template is None:
            named_tokens = {"start_text": tokenizer.decode(tokenizer.start_ids), "eos_token": eos}
            self.format_note = (
                'The model has no chat template, so turns are headed "User:" and "Assistant:", '
                f"and answers end with {eos}."
            )
        self.template_source = settings.template or _PLAIN_TEMPLATE
        self._template = ChatTemplate(self.template_source, named_tokens=named_tokens)

        after_answer, self.renders_reasoning = self._probe()
        added = (token.content for token in tokenizer.added_tokens)
        marker = TokenFinder(t for t in added if t.strip() and t in after_answer).search(
            after_answer
        )
        self._end_of_turn = marker[0] if marker else None
        turn_id = tokenizer.token_id(marker[0]) if marker else None
        self.stop_ids = frozenset([*settings.eos_ids, *([] if turn_id is None else [turn_id])])
        if not self.stop_ids:
            raise TunetabError("The model names no end-of-text token, so it could never stop.")

        self.answer_end_id = settings.eos_ids[0] if turn_id is None else turn_id
        # Base models often carry their chat sibling's template without ever having seen its
        # end-of-turn token. LoRA leaves the embedding alone, so it cannot teach that token.
        if eos in _END_OF_DOCUMENT and self.answer_end_id not in settings.eos_ids:
            self.answer_end_id = settings.eos_ids[0]
            self.format_note = (
                f"Answers end with {eos}: the model's configs do not stop at "
                f"{self._end_of_turn}, which marks a base model that has not learnt that token."
            )
        self.text_end_id = settings.eos_ids[0] if settings.eos_ids else self.answer_end_id
        self.control_tokens = TokenFinder(
            t.content for t in tokenizer.added_tokens if t.special or t.id in self.stop_ids
        )
        identity = msgspec.json.encode([settings, self.template_source], order="sorted")
        identity += b"".join(map(msgspec.json.encode, tokenizer.tokens_from_config))
        self.fingerprint = hashlib.sha256(files["tokenizer.json"] + identity).hexdigest()

    @classmethod
    async def load(cls, source: ModelSource) -> Self:
        names = [name for name in FILE_NAMES if name in source.manifest.files]
        files = {name: await source.read_file(name) for name in names}
        return cls(files, config=source.manifest.config)

    def raw_ids(self, text: str) -> list[int]:
        """No template. Special-token text counts as tokens, and a BOS is not doubled."""
        ids, start = self.tokenizer.encode(text), self.tokenizer.start_ids
        return ids if ids[: len(start)] == start else start + ids

    def prompt_ids(
        self, messages: Sequence[Mapping[str, Any]], *, thinking: bool = False
    ) -> list[int]:
        """Ends where the assistant speaks. `thinking` is the template's enable_thinking."""
        turns = self._read_turns(messages)
        return self.tokenizer.encode_quoted(self._render_prompt(turns, thinking=thinking))

    def prompt_text(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        thinking: bool = False,
        template: str | None = None,
    ) -> str:
        """The text of `prompt_ids`, or what another Jinja template makes of the messages."""
        turns = self._read_turns(messages)
        if template is None:
            return unquote(self._render_prompt(turns, thinking=thinking))
        other = ChatTemplate(template, named_tokens=self._named_tokens)
        return unquote(other.render(turns, add_generation_prompt=True, enable_thinking=thinking))

    def _read_turns(self, messages: Sequence[Mapping[str, Any]]) -> _Turns:
        if not messages:
            raise TunetabError("The conversation has no messages.")
        turns = [
            self._as_turn(read_message(message, number=number))
            for number, message in enumerate(messages, 1)
        ]
        self._check_tool_use(turns, None)
        return turns

    def label(
        self,
        messages: Sequence[Message],
        tools: _Tools = None,
        *,
        thinking: bool = False,
        stop_beyond: int | None = None,
    ) -> list[LabelledIds]:
        """Puts loss on each answer and its end token, after the ids that `prompt_ids` gives.

        An answer joins the sequence before it when its prompt continues that sequence id for
        id. Otherwise (Qwen3 drops think blocks from earlier turns) it starts a new one.
        `thinking` turns it on for answers without reasoning too. Work ends with the first
        answer to a user that follows more than `stop_beyond` tokens, as later prompts only grow.
        """
        turns = [self._as_turn(message) for message in messages]
        tools = self._quoted(tools) if tools else None
        self._check_tool_use(turns, tools)
        sequences: list[LabelledIds] = []
        for index, message in enumerate(messages):
            if message.role != "assistant" or not message.trained:
                continue
            prompt, answer = self._split_last_turn(
                turns[: index + 1], tools, reasons=thinking or bool(message.reasoning)
            )
            # Encoded apart, because a model cannot merge its first token into the prompt's last.
            prompt_ids = self.tokenizer.encode_quoted(prompt)
            answer_ids = [*self.tokenizer.encode_quoted(answer), self.answer_end_id]
            joined = LabelledIds([], [])
            if sequences and prompt_ids[: len(sequences[-1].labels)] == sequences[-1].input_ids:
                joined = sequences.pop()
            labels = joined.labels + [NO_LOSS] * (len(prompt_ids) - len(joined.labels)) + answer_ids
            sequences.append(LabelledIds(prompt_ids + answer_ids, labels, (*joined.answers, index)))
            if stop_beyond and len(prompt_ids) > stop_beyond and messages[index - 1].role == "user":
                break
        return sequences

    def _probe(self) -> tuple[str, bool]:
        """What the template writes after an answer, and whether it shows reasoning."""
        answer, reasoning = "Probed answer", "Probed reasoning"
        turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": answer}]
        _, found, after_answer = self._render(turns, thinking=False).rpartition(answer)
        if not found:
            raise TunetabError("The model's chat template leaves out the assistant's answer.")
        turns[-1] |= {"reasoning_content": reasoning, "thinking": reasoning}
        return after_answer, reasoning in self._render(turns, thinking=True)

    def _as_turn(self, message: Message) -> dict[str, Any]:
        """A message as the template gets it, with any special-token text quoted."""
        turn = {"role": message.role, "content": self.control_tokens.quote(message.content)}
        if message.tool_fields:
            turn |= self._quoted(message.tool_fields)
        if message.reasoning:
            reasoning = self.control_tokens.quote(message.reasoning)
            if self.renders_reasoning:
                turn |= {"reasoning_content": reasoning, "thinking": reasoning}
            else:
                turn["content"] = f"<think>\n{reasoning}\n</think>\n\n{turn['content']}"
        return turn

    def _quoted(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._quoted(key): self._quoted(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._quoted(item) for item in value]
        return self.control_tokens.quote(value) if isinstance(value, str) else value

    def _check_tool_use(self, turns: _Turns, tools: _Tools) -> None:
        """A template that knows no tools renders the same text without them."""
        calls = any("tool_calls" in turn for turn in turns)
        if not (calls or tools):
            return
        whole = self._render(turns, tools, thinking=False)
        if tools and whole == self._render(turns, thinking=False):
            raise TunetabError("The model's chat template has no place for tools.")
        bare = [{key: turn[key] for key in turn if key != "tool_calls"} for turn in turns]
        if calls and whole == self._render(bare, tools, thinking=False):
            raise TunetabError("The model's chat template has no place for tool calls.")

    def _render(
        self, turns: _Turns, tools: _Tools = None, *, thinking: bool, prompt: bool = False
    ) -> str:
        return self._template.render(
            turns, tools=tools, add_generation_prompt=prompt, enable_thinking=thinking
        )

    def _render_prompt(self, turns: _Turns, tools: _Tools = None, *, thinking: bool) -> str:
        prompt = self._render(turns, tools, thinking=thinking, prompt=True)
        for number, turn in enumerate(turns, 1):
            # Templates shorten earlier answers on purpose, and Llama's writes results as JSON.
            if not (
                turn["role"] == "assistant"
                or turn["content"].strip() in prompt
                or (turn["role"] == "tool" and as_json(turn["content"]) in prompt)
            ):
                raise TunetabError(
                    f"The chat template leaves out or rewrites message {number} ({turn['role']})."
                )
        return prompt

    def _split_last_turn(self, turns: _Turns, tools: _Tools, *, reasons: bool) -> tuple[str, str]:
        """The prompt for the last turn, and that turn's text up to its end-of-turn token."""
        for thinking in (reasons, not reasons):
            prompt = self._render_prompt(turns[:-1], tools, thinking=thinking)
            whole = self._render(turns, tools, thinking=thinking)
            if whole.startswith(prompt):
                break
        else:
            raise TunetabError(
                f"The chat template writes message {len(turns)} after other text than it "
                "prompts with, so training on it would not carry over to chat."
            )
        answer = whole[len(prompt) :]
        answer = answer.partition(self._end_of_turn)[0] if self._end_of_turn else answer.rstrip()
        written = [*_THINK_TAGS.split(turns[-1]["content"]), turns[-1].get("reasoning_content", "")]
        if not all(part.strip() in answer for part in written):
            raise TunetabError(f"The chat template leaves out part of message {len(turns)}.")
        return prompt, answer
