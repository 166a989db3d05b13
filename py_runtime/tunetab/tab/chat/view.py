"""The open conversation: whom it is with, what is asked, and what is kept of it."""

from collections.abc import Mapping
from typing import assert_never

from tunetab.errors import DeviceError, OutOfMemoryError, TunetabError
from tunetab.generation.completion import CompletionParams
from tunetab.models.config import read_config
from tunetab.tab import commands, events
from tunetab.tab.chat import messages as sent
from tunetab.tab.chat.answering import Answerer
from tunetab.tab.chat.conversation import Answer, Conversation, Turn
from tunetab.tab.chat.settings import ChatSettings, Reading, read_chat_settings, sampler_fields
from tunetab.tab.chat.store import CORRECTIONS_FILE, ChatStore, as_jsonl
from tunetab.tab.subjects import Subject, explain_mismatch, locate_checkpoint
from tunetab.tab.view import View


class ChatView(View):
    name = "chat"
    commands = sent.ChatCommand

    _link: Mapping[str, str] = {}  # the query that the page's URL has

    async def open(self) -> None:
        self._answerer = Answerer(self.shell, self.area)
        self._store = ChatStore(self.shell.host)
        self._history = self.shell.area("chat-history")
        # With nobody, until the view is entered.
        self._chat = Conversation(subject=Subject(model=""), settings=ChatSettings())
        self.shell.gpu.lend(self._release)
        with self._history.reporting():  # New run offers them
            self.shell.show(sent.Corrections(await self._store.corrections()))

    async def _release(self) -> None:
        await self.area.cancel()
        self._answerer.unload()

    def _newest_subject(self) -> Subject:
        return locate_checkpoint({}, self.shell) or Subject(model=self.shell.catalog.selected)

    def _trained_system_prompt(self, subject: Subject) -> str | None:
        stored = self.shell.runs.get(subject.run or "")
        return stored.record.system_prompt if stored else None

    async def _begin(self, subject: Subject) -> None:
        """A new conversation, set up as the subject was trained."""
        stored = self.shell.runs.get(subject.run or "")
        state = await stored.state() if stored else None
        settings = ChatSettings(
            system_prompt=self._trained_system_prompt(subject) or "",
            thinking=state.thinking if state else stored is not None and stored.record.thinking,
        )
        await self._switch_to(Conversation(subject=subject, settings=settings))

    async def _switch_to(self, chat: Conversation) -> None:
        await self.area.cancel()
        self.area.clear()
        self._chat = chat

    async def enter(self, params: Mapping[str, str]) -> None:
        self._link = params
        self._history.clear()
        self._store.forget()
        await self._list()
        if "id" not in params:
            await self._turn_to(params)
        elif params["id"] != self._chat.id:
            await self._begin(self._newest_subject())
            self._chat = await self._store.load(params["id"])

    async def _turn_to(self, params: Mapping[str, str]) -> None:
        """Another checkpoint of the same run joins the conversation. Any other subject ends it."""
        chat = self._chat
        if params.get("run") == "none":
            params = {"model": chat.subject.model}
        if "model" in params:
            subject = Subject(model=params["model"])
        else:
            subject = locate_checkpoint(params, self.shell) or self._newest_subject()
        if not params and chat.turns:
            stored = self.shell.runs.get(subject.run or "")
            if not self._run_is_gone and (stored is None or stored.record.updated < chat.updated):
                return
        if (subject.model, subject.run) == (chat.subject.model, chat.subject.run):
            chat.subject = subject
        else:
            await self._begin(subject)
        if mismatch := explain_mismatch(params, self.shell):
            same_run = params.get("run", subject.run) == subject.run
            self.area.notify("warning", mismatch if same_run else f"{mismatch} This is another.")

    async def handle(self, command: sent.ChatCommand, attachment: bytes) -> None:
        chat = self._chat
        match command:
            case sent.Ask(text, replacing):
                if text.strip():
                    kept = chat.index_of(replacing) if replacing else None
                    await self._answer([*chat.turns[:kept], Turn(question=text.strip())])
            case sent.Regenerate():
                if chat.turns:
                    await self._answer(chat.turns)
            case sent.NewChat():
                if self._run_is_gone:
                    await self._begin(self._newest_subject())
                else:
                    fresh = Conversation(subject=chat.subject, settings=chat.settings)
                    await self._switch_to(fresh)
                self.shell.go(self.name, **self._chat.subject.link)
            case sent.DeleteChat(chat_id):
                if chat_id == chat.id:
                    await self._begin(self._newest_subject() if self._run_is_gone else chat.subject)
                await self._store.delete(chat_id)
                await self._list()
            case sent.ChangeChatSettings(settings):
                chat.settings = settings
                await self._save(chat)
            case sent.CorrectAnswer(turn_id, text):
                await self._correct(turn_id, text.strip())
            case sent.RemoveCorrection(turn_id):
                await self._store.remove_correction(turn_id)
                if (index := chat.index_of(turn_id)) is not None:
                    chat.turns[index].correction = None
                await self._save(chat)
            case sent.DownloadCorrections():
                data = as_jsonl(await self._store.corrections())
                self.shell.emit(events.File(CORRECTIONS_FILE), data)
            case sent.TrainOnCorrections():
                data = as_jsonl(await self._store.corrections())
                self.shell.send(commands.ChooseFile(CORRECTIONS_FILE), data)
                self.shell.go("new")
            case _:
                assert_never(command)

    async def _correct(self, turn_id: str, text: str) -> None:
        chat = self._chat
        if not text:
            raise TunetabError("Write the answer that the model should have given.")
        if (index := chat.index_of(turn_id)) is not None:
            await self._store.correct(turn_id, chat.training_row(index, text))
            chat.turns[index].correction = text
            await self._save(chat)

    async def _answer(self, turns: list[Turn]) -> None:
        """Makes them the conversation, and answers the last."""
        chat, reading = self._chat, self._reading()
        if obstacle := self._obstacle(reading):
            raise TunetabError(obstacle)
        await self.area.cancel()
        subject, settings, turn = chat.subject, chat.settings, turns[-1]
        before = [(answer.side, answer.reasoning, answer.text) for answer in turn.answers]
        chat.turns, turn.system_prompt, turn.answers = turns, settings.system_prompt, []
        if settings.compare or subject.run is None:
            turn.answers.append(Answer(side="base"))
        if subject.run is not None:
            turn.answers.append(Answer(side="tuned", step=subject.step, strength=settings.strength))
        await self._save(chat)

        async def work() -> None:
            try:
                await self._stream(chat, reading.params)
            finally:
                await self._save(chat)
            after = [(answer.side, answer.reasoning, answer.text) for answer in turn.answers]
            if after == before and reading.params.temperature <= 0:
                self.area.notify(
                    "info", "The same again: at temperature 0 nothing is left to chance."
                )

        await self.area.start(work, then=self.shell.changed)

    async def _stream(self, chat: Conversation, params: CompletionParams) -> None:
        answers, last = chat.turns[-1].answers, len(chat.turns) - 1
        messages = {answer.side: chat.messages(last, answer.side) for answer in answers}
        failed = False
        try:
            if chat.subject.run is None and not self.shell.catalog.variant(chat.subject.model):
                # Which settings apply depends on the kind of model, which is not yet known.
                self.area.begin("Looking up the model")
                await self.shell.catalog.variants(chat.subject.model)
                params = self._reading().params
            await self._answerer.answer(chat.subject, answers, messages, params)
        except Exception as error:
            failed = True
            if not isinstance(error, DeviceError):
                raise
            self._answerer.unload()
            self.shell.engine.close_device()
            advice = "Nothing is lost. Press Regenerate."
            if isinstance(error, OutOfMemoryError):
                advice = "A shorter Longest answer, or one answer at a time, takes less memory."
            raise TunetabError(f"{error}\n{advice}") from error
        finally:
            for answer in answers:
                answer.ending = answer.ending or ("failed" if failed else "stopped")

    async def _save(self, chat: Conversation) -> None:
        """A conversation that cannot be kept still goes on."""
        if chat.turns:
            with self._history.reporting():
                await self._store.save(chat)
                self._history.clear()
        await self._list()

    async def _list(self) -> None:
        with self._history.reporting():
            self.shell.show(sent.SavedChats(await self._store.summaries()))
            self.shell.show(sent.Corrections(await self._store.corrections()))
            if self._store.problem:
                self._history.notify("warning", self._store.problem)

    @property
    def _diffusion(self) -> bool:
        variant = self.shell.catalog.variant(self._chat.subject.model)
        return variant is not None and read_config(variant.config).canvas_length is not None

    def _reading(self) -> Reading:
        return read_chat_settings(self._chat.settings, diffusion=self._diffusion)

    @property
    def _run_is_gone(self) -> bool:
        run_id = self._chat.subject.run
        return run_id is not None and self.shell.runs.get(run_id) is None

    def _obstacle(self, reading: Reading) -> str | None:
        if self._run_is_gone:
            return "This conversation's run has been deleted. Press New chat to begin another."
        problem = next(iter(reading.problems.values()), None)
        return self.shell.gpu.obstacle_here or (problem and f"Check the settings: {problem}")

    async def update(self) -> None:
        if not self.visible:
            return
        shell, chat, reading = self.shell, self._chat, self._reading()
        # Training may have dropped the checkpoint since.
        if chat.subject.run and (kept := locate_checkpoint(chat.subject.link, shell)):
            chat.subject = kept
        stored = shell.runs.get(chat.subject.run or "")
        asked = {turn.question for turn in chat.turns}
        shell.show(
            sent.ChatSetup(
                id=chat.id,
                subject=chat.subject,
                models=shell.catalog.names,
                settings=chat.settings,
                trained_system_prompt=self._trained_system_prompt(chat.subject),
                samplers=sampler_fields(diffusion=self._diffusion),
                problems=reading.problems,
                diffusion=self._diffusion,
                can_think=self._answerer.can_think.get(chat.subject.model),
                obstacle=self._obstacle(reading),
                answering=self.area.busy,
                suggestions=[x for x in stored.record.try_prompts if x not in asked]
                if stored
                else [],
            )
        )
        shell.show(sent.ChatTurns(chat.turns))
        if (link := {"id": chat.id} if chat.turns else chat.subject.link) != self._link:
            shell.emit(sent.ChatLink(link, replacing=dict(self._link)))
            self._link = link
