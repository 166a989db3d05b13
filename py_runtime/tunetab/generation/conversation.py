"""All that can be done with a context short of drawing tokens. `Generator` adds that."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import NamedTuple, Self

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.arrays import Floats
from tunetab.formats.peft import LoraWeights
from tunetab.formats.settings import read_settings
from tunetab.generation import features, sessions
from tunetab.generation.context import Context, check_scale
from tunetab.generation.options import EmbeddingOptions, check_options
from tunetab.generation.prompts import Messages, Prompt, prompt_ids, token_ids
from tunetab.generation.sequence import CachedSequence
from tunetab.generation.snapshot import Snapshot, start_from
from tunetab.generation.turns import RELEASED, Turns
from tunetab.models.config import ModelConfig
from tunetab.models.lora import Adapter
from tunetab.models.model import Model
from tunetab.text.chat import ChatFormat

Tokens = int | Iterable[int]


class LoadedSession(NamedTuple):
    tokens_loaded: int
    prompt: str


class Conversation:
    """Its methods act on the context's first sequence. Overlapping calls wait their turn."""

    def __init__(self, chat: ChatFormat, config: ModelConfig, context: Context | None) -> None:
        """With no context it has only the vocabulary."""
        self.chat = chat
        self.config = config
        self.cleanup = ExitStack()  # runs when it is disposed
        self._context = context
        self._turns = Turns(on_device_error=context.forget if context else lambda: None)
        self._snapshots: set[Snapshot] = set()
        self._own_adapter = self.cleanup.enter_context(ExitStack())

    @classmethod
    async def create(
        cls,
        model: Model,
        chat: ChatFormat,
        adapter: Adapter | LoraWeights | None = None,
        *,
        adapter_scale: float = 1.0,
        **options: object,
    ) -> Self:
        """`options` are those of `ContextOptions`."""
        check_options(options, model.config)
        created = cls(chat, model.config, await Context.create(model, adapter=None, **options))
        try:
            await created.use_adapter(adapter, scale=adapter_scale)
        except BaseException:
            created.dispose()
            raise
        return created

    @property
    def context(self) -> Context:
        if self._turns.closed:
            raise TunetabError(RELEASED)
        if self._context is None:
            raise TunetabError("This was opened with vocab_only, so it cannot run the model.")
        return self._context

    @property
    def tokens(self) -> list[int]:
        return list(self._sequence.tokens)

    @property
    def _sequence(self) -> CachedSequence:
        return self.context.sequences[0]

    def _ids(self, prompt: Prompt, prefix: Snapshot | None = None) -> list[int]:
        after = prefix.tokens if prefix else ()
        return prompt_ids(prompt, self.chat, self.config, n_ctx=self.context.n_ctx, after=after)

    def tokenize(self, text: str) -> list[int]:
        """No BOS is added."""
        if not isinstance(text, str):
            raise TunetabError(f"Only text can be tokenized, not {type(text).__name__}.")
        return self.chat.tokenizer.encode(text)

    def detokenize(self, ids: Tokens) -> str:
        return self.chat.tokenizer.decode(token_ids(ids, self.config.vocab_size))

    def format_chat(
        self, messages: Messages, *, template: str | None = None, thinking: bool = False
    ) -> str:
        return self.chat.prompt_text(messages, template=template, thinking=thinking)

    async def use_adapter(
        self, adapter: Adapter | LoraWeights | None, *, scale: float = 1.0
    ) -> None:
        """Weights are put on the GPU, and freed when replaced. An `Adapter` stays its maker's."""
        context, scale = self.context, check_scale(scale)

        async def switch() -> None:
            if isinstance(adapter, LoraWeights):
                context.adapter = created = await Adapter.create(context.model, adapter)
                self._own_adapter.close()
                self._own_adapter.callback(created.dispose)
            elif adapter is not context.adapter:
                context.adapter = adapter
                self._own_adapter.close()
            context.adapter_scale = scale

        await self._turns.run(switch)

    async def scale_adapter(self, scale: float) -> None:
        """0 is the base model."""

        async def change() -> None:
            if self.context.adapter is None:
                raise TunetabError("There is no adapter to scale.")
            self.context.adapter_scale = scale

        await self._turns.run(change)

    async def rewind(self, length: int) -> None:
        async def go_back() -> None:
            self._sequence.rewind(length)

        await self._turns.run(go_back)

    async def reset(self) -> None:
        """Forgets every sequence."""

        async def empty() -> None:
            for sequence in self.context.sequences:
                sequence.rewind(0)

        await self._turns.run(empty)

    async def step(self, ids: Tokens) -> Floats:
        """Appends tokens, and gives the logits that follow."""
        self.config.require_next_token("logits after a token")
        checked = token_ids(ids, self.config.vocab_size)
        return await self._turns.run(lambda: self.context.advance(checked))

    async def advance(self, ids: Tokens, *, embedding: bool = False) -> Floats | None:
        """Appends tokens and skips the head. `embedding` asks for the last one's hidden state."""
        context, checked = self.context, token_ids(ids, self.config.vocab_size)

        async def append() -> Floats | None:
            context.append(self._sequence, checked)
            if embedding:
                return (await features.hidden_states(context, self._sequence, count=1)).ravel()
            await context.catch_up([self._sequence])
            await context.model.device.check()
            return None

        return await self._turns.run(append)

    async def logits(
        self, prompt: Prompt, of: Tokens | None = None, *, prefix: Snapshot | None = None
    ) -> Floats:
        """The raw logits after a prompt: all of them, or those `of` some ids, in their order."""
        self.config.require_next_token("logits after a prompt")
        context, ids = self.context, self._ids(prompt, prefix)
        chosen = slice(None) if of is None else token_ids(of, self.config.vocab_size)

        async def prefill() -> Floats:
            start_from(prefix, context, self._sequence, ids)
            await context.catch_up([self._sequence], logit_rows={0: 0}, prompts=True)
            logits: Floats = (await context.read_logits())[0][chosen]
            return logits

        return await self._turns.run(prefill)

    async def snapshot(
        self, prompt: Prompt | None = None, *, prefix: Snapshot | None = None
    ) -> Snapshot:
        """Of a prompt, or of the conversation as it stands. It is freed with this at the latest."""
        context = self.context
        ids = None if prompt is None and not prefix else self._ids(_or_empty(prompt), prefix)

        async def take() -> Snapshot:
            if ids is not None:
                start_from(prefix, context, self._sequence, ids)
            elif not self._sequence.tokens:
                raise TunetabError("The context is empty, so there is nothing to keep.")
            snapshot = await Snapshot.take(context, self._sequence)
            self._snapshots.add(snapshot)
            snapshot.on_dispose = self._snapshots.discard
            return snapshot

        return await self._turns.run(take)

    async def embed(self, prompt: Prompt, **options: object) -> Floats:
        """`options` replace the context's `pooling_type` and `embd_normalize`."""
        context, ids = self.context, self._ids(prompt)
        given = msgspec.structs.asdict(context.options)
        defaults = {name: given[name] for name in EmbeddingOptions.__struct_fields__}
        chosen = read_settings(EmbeddingOptions, defaults | options)
        return await self._turns.run(lambda: features.embed(context, ids, chosen))

    async def activations(
        self, prompt: Prompt, *, layer: int = -1, module: str = "down_proj"
    ) -> features.Activations:
        """A module's input and its layer's output under the frozen base, as LoRA training needs."""
        context, ids = self.context, self._ids(prompt)
        return await self._turns.run(
            lambda: features.activations(context, ids, layer=layer, module=module)
        )

    async def export_session(self, *, max_tokens: int | None = None) -> bytes:
        return await self._turns.run(lambda: sessions.export_session(self.context, max_tokens))

    async def import_session(self, data: bytes) -> LoadedSession:
        ids = await self._turns.run(lambda: sessions.import_session(self.context, data))
        return LoadedSession(len(ids), self.detokenize(ids))

    async def save_session(self, place: sessions.Place, *, max_tokens: int | None = None) -> int:
        """To a file's path, or another `SessionPlace`. It gives the number of tokens saved."""

        async def save() -> int:
            data = await sessions.export_session(self.context, max_tokens)
            await sessions.as_place(place).write(data)
            return len(self._sequence.tokens[:max_tokens])

        return await self._turns.run(save)

    async def load_session(self, place: sessions.Place) -> LoadedSession:
        return await self.import_session(await sessions.as_place(place).read())

    def dispose(self) -> None:
        """Cancels the calls in progress and frees the GPU's memory."""
        self._turns.close()
        for snapshot in list(self._snapshots):
            snapshot.dispose()
        if self._context is not None:
            self._context.dispose()
        self.cleanup.close()

    async def release(self) -> None:
        """As `dispose`, and waits until the cancelled calls have let go of theirs too."""
        self.dispose()
        await self._turns.ended()


def _or_empty(prompt: Prompt | None) -> Prompt:
    return "" if prompt is None else prompt
