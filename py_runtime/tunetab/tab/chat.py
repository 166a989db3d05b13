"""The conversation with the shown run's model, or before any run with the chosen base model."""

from contextlib import ExitStack, aclosing
from typing import assert_never

from tunetab.errors import DeviceError, TunetabError
from tunetab.generation.completion import CompletionParams, Piece
from tunetab.generation.generator import Generator
from tunetab.models.model import Model
from tunetab.tab import chat_messages as sent
from tunetab.tab.chat_messages import Answer, Turn
from tunetab.tab.run_store import StoredRun
from tunetab.tab.shell import Shell
from tunetab.tab.view import View

# Greedy, so that two answers differ because of the adapter and never by chance.
_PARAMS = CompletionParams(temperature=0, n_predict=512)


def conversation(turns: list[Turn], *, system_prompt: str, adapter: bool) -> list[dict[str, str]]:
    """The messages that lead to the last question. Each side sees its own earlier answers."""
    messages = [{"role": "system", "content": system_prompt}] if system_prompt.strip() else []
    for turn in turns[:-1]:
        if spoken := [answer for answer in turn.answers if answer.text]:
            answer = next((own for own in spoken if own.adapter == adapter), spoken[0])
            messages.append({"role": "user", "content": turn.question})
            messages.append({"role": "assistant", "content": answer.text})
    return [*messages, {"role": "user", "content": turns[-1].question}]


class ChatView(View):
    name = "chat"
    commands = sent.ChatCommand

    def __init__(self, shell: Shell) -> None:
        super().__init__(shell)
        shell.gpu.lend(self.release)
        self._emit = shell.emit
        self._catalog = shell.catalog
        self._engine = shell.engine
        self._subject: StoredRun | str = ""  # a run, or the name of a base model
        self._step = 0  # of the subject's adapter; 0: it has none
        self._training = False
        self._turns: list[Turn] = []
        self._system_prompt = ""
        self._use_adapter = True
        # The generator, with the model and the adapter's step that it was made for.
        self._loaded: tuple[Generator, Model, int] | None = None
        self._on_gpu = ExitStack()

    async def update(self) -> None:
        """A new subject begins a new conversation. Training has the GPU to itself."""
        subject = self.shell.runs.shown or self._catalog.selected
        training = self.shell.gpu.holder is not None
        step = subject.record.step if isinstance(subject, StoredRun) else 0
        if (subject, step, training) == (self._subject, self._step, self._training):
            return
        if subject != self._subject or training:
            await self.release()
            self.area.clear()
        if subject != self._subject:
            self._turns, self._use_adapter = [], True
            self._system_prompt = "" if isinstance(subject, str) else subject.record.system_prompt
        self._subject, self._step, self._training = subject, step, training
        self._show()

    async def release(self) -> None:
        """Stops answering, and frees all that chat holds on the GPU."""
        await self.area.cancel()
        self._unload()

    def _unload(self) -> None:
        self._loaded = None
        self._on_gpu.close()

    async def handle(self, command: sent.ChatCommand, attachment: bytes) -> None:
        match command:
            case sent.Ask(text):
                if self._open:
                    await self.area.cancel()
                    self._turns.append(Turn(text.strip(), []))
                    await self._start_answer(adapter=self._adapter_on)
            case sent.Compare():
                if self._can_compare:
                    await self._start_answer(adapter=not self._turns[-1].answers[0].adapter)
            case sent.StopAnswer():
                await self.area.cancel()
            case sent.ClearChat():
                await self.area.cancel()
                self.area.clear()
                self._turns = []
            case sent.UseAdapter(on):
                self._use_adapter = on
            case sent.SetSystemPrompt(text):
                self._system_prompt = text
            case _:
                assert_never(command)
        self._show()

    @property
    def _open(self) -> bool:
        return self._engine.adapter is not None and not self._training

    @property
    def _adapter_on(self) -> bool:
        return self._use_adapter and self._step > 0

    @property
    def _can_compare(self) -> bool:
        one_answer = bool(self._turns) and len(self._turns[-1].answers) == 1
        return one_answer and self._step > 0 and self._open and not self.area.busy

    async def _start_answer(self, *, adapter: bool) -> None:
        messages = conversation(self._turns, system_prompt=self._system_prompt, adapter=adapter)
        answer = Answer(adapter=adapter)
        self._turns[-1].answers.append(answer)
        self._show()

        async def stream() -> None:
            try:
                await self._stream(messages, answer)
            except DeviceError as error:
                self._unload()
                self._engine.close_device()
                raise TunetabError(f"{error}\nNothing saved is lost. Ask again.") from error

        def ended() -> None:
            answer.ending = answer.ending or "stopped"
            self._show()

        await self.area.start(stream, then=ended)

    async def _stream(self, messages: list[dict[str, str]], answer: Answer) -> None:
        try:
            generator = await self._generator()
            self.area.idle()
            if self._step:
                await generator.scale_adapter(float(answer.adapter))
            async with aclosing(generator.generate(messages, _PARAMS)) as stream:
                async for event in stream:
                    if isinstance(event, Piece):
                        answer.text += event.text
                        self._emit(sent.Piece(event.text))
                    else:
                        answer.ending = "limit" if event.stopped_limit else "complete"
        except Exception:
            answer.ending = "failed"
            raise

    async def _generator(self) -> Generator:
        subject, step, area = self._subject, self._step, self.area
        if isinstance(subject, StoredRun):
            manifest = await subject.manifest()
        else:
            manifest = await self._catalog.manifest(subject, area)
        model = await self._engine.model(manifest, area)
        if self._loaded is None or self._loaded[1:] != (model, step):
            self._unload()
            chat_format = await self._engine.chat_format(manifest, area)
            area.begin("Getting ready to answer")
            weights = None
            if isinstance(subject, StoredRun) and step:
                weights = (await subject.checkpoint(area)).adapter
            generator = await Generator.create(model, chat_format, weights)
            self._on_gpu.callback(generator.dispose)
            self._loaded = generator, model, step
        return self._loaded[0]

    def _hint(self) -> str | None:
        if self._engine.adapter is None:
            return "Chat needs WebGPU too."
        if self._training:
            return "Chat opens when training finishes or is stopped."
        if self._turns:
            return None
        if self._step:
            return "Ask something like your data, and compare the answer with the base model's."
        return "There is no adapter yet, but you can see how the base model answers."

    def _show(self) -> None:
        answering = any(answer.ending is None for turn in self._turns for answer in turn.answers)
        asked = {turn.question for turn in self._turns}
        prompts = self._subject.record.try_prompts if isinstance(self._subject, StoredRun) else ()
        offer = self._open and not answering
        self._emit(
            sent.Chat(
                open=self._open,
                hint=self._hint(),
                has_adapter=self._step > 0,
                use_adapter=self._adapter_on,
                system_prompt=self._system_prompt,
                turns=self._turns,
                answering=answering,
                can_compare=self._can_compare,
                suggestions=[text for text in prompts if offer and text not in asked],
            )
        )
