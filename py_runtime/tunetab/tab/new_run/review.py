"""What the draft comes to: its objective, its size and time, and what stands in its way."""

from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.models.config import read_config
from tunetab.tab.estimate import SOFTWARE_PACE, earlier_pace, measure_pace, work_in_tokens
from tunetab.tab.form import fields, in_form_words
from tunetab.tab.new_run.check import DataCheck
from tunetab.tab.new_run.draft import START, Draft
from tunetab.tab.new_run.memory_plan import Demand, plan_memory
from tunetab.tab.new_run.messages import Plan, RunSize, Settings
from tunetab.tab.new_run.models import ModelPicker
from tunetab.tab.shell import Shell
from tunetab.training.objectives import Objective
from tunetab.training.objectives.create import BUILT_IN, create_objective
from tunetab.training.objectives.settings import PARAMETERS, ObjectiveSettings, TeacherSettings
from tunetab.training.preparation import idle_settings
from tunetab.training.run_data import RunData
from tunetab.training.sections import DEFAULT_ALPHA, DEFAULT_RANK


class Review:
    def __init__(self, shell: Shell, draft: Draft, check: DataCheck, model: ModelPicker) -> None:
        self._shell = shell
        self._draft = draft
        self._check = check
        self._model = model
        self._objective: Objective | None = None  # unless it would take running the user's code
        self._problem: str | None = None
        self._probed = False
        self._probed_pace: float | None = None
        self.probing = shell.area("probe")
        self.demand: Demand | None = None
        self.waiting_for: str | None = None  # when the draft was last reviewed
        self._last_data: RunData | None = None

    async def follow(self) -> None:
        draft, data = self._draft, self._check.data
        self.waiting_for = self._wait()
        process, problems = draft.read()
        self._objective, self._problem = None, draft.objective_problem
        if data and not self._problem and draft.objective != "custom":
            # Distillation takes the same rows as supervised training, and its teacher comes later.
            plain = draft.objective == "distill"
            try:
                settings = ObjectiveSettings(type="sft") if plain else process.objective
                self._objective = await self._create(settings, data)
            except TunetabError as error:
                self._problem = in_form_words(str(error))
        # The last reading stands in for a model whose tokenizer is not here yet.
        self._last_data = data or (self._last_data if draft.sources.datasets else None)
        demand = Demand.of(process, self._last_data, draft.start.weights if draft.start else None)
        self.demand = None if problems else demand.under(self._objective)
        await self._probe_once()

    @property
    def planned_length(self) -> int | None:
        return None if self._last_data else self._draft.read()[0].train.max_length

    async def _create(self, settings: ObjectiveSettings, data: RunData | None) -> Objective:
        # Whether an objective fits depends only on the kinds of example.
        examples = zip(data.training, [*data.main, *data.replay], strict=True) if data else []
        kinds = {example.rejected is None: item for example, item in examples}
        units = [item.unit() for item in kinds.values()]
        return await create_objective(
            settings, units, allow_code=not self._draft.code_needs_consent
        )

    async def check_code(self) -> str:
        """Runs the user's objective as far as it goes without weights, and says how far."""
        settings, variant = self._draft.read()[0].objective, self._model.variant
        objective = await self._create(
            replace(settings, teacher=TeacherSettings()), self._check.data
        )
        device = self._shell.engine.newest_device
        if settings.teacher.name_or_path or not (device and variant and self.demand):
            return f"{objective.name} loads. Its loss is traced when the run starts."
        plan_memory(device, variant, self.demand.under(objective))
        return f"{objective.name} loads, and its loss and gradient trace on this model."

    def _pace(self) -> float | None:
        shell, adapter = self._shell, self._shell.engine.adapter
        if adapter is None:
            return None
        records = [run.record for run in shell.runs.all]
        assumed = self._probed_pace or (SOFTWARE_PACE if adapter.software else None)
        return earlier_pace(records, adapter, shell.catalog.selected) or assumed

    async def _probe_once(self) -> None:
        """Real GPUs differ a hundredfold, so one that has not trained yet is timed."""
        shell = self._shell

        async def probe() -> None:
            self.probing.begin("Timing this GPU")
            async with shell.gpu.hold("The GPU is being timed, which takes a moment."):
                self._probed_pace = await measure_pace(await shell.engine.open_device())

        wanted = self._check.data and not self._probed and self._pace() is None
        if wanted and shell.gpu.obstacle is None and not shell.area("chat").busy:
            self._probed = True
            await self.probing.start(probe)

    @property
    def obstacle(self) -> str | None:
        draft, model = self._draft, self._model
        missing = ", ".join(file.name for _, file in draft.sources.missing)
        reasons = [
            (not self._shell.engine.adapter, "Training needs WebGPU. See the top of the page."),
            (not draft.sources.datasets, "Choose your data first."),
            (missing, f"The job trains on {missing}. Choose it under Data."),
            (
                model.awaited and not model.busy,
                f"The job's model, {model.awaited}, cannot be used. Choose one under Model.",
            ),
            (model.chosen.problem, "This model cannot be trained. Choose another."),
            (draft.read()[1], "Correct the marked settings first."),
            (draft.code_needs_consent, "Read the job's Python under Objective, and allow it."),
            (
                START in draft.values and not draft.start,
                "The job starts from an adapter. Choose one under Settings, or a new one.",
            ),
            (self._check.failed, "The data cannot be used yet. See the message under Data."),
            (self._problem, self._problem),
        ]
        return next((reason for applies, reason in reasons if applies), None)

    def _wait(self) -> str | None:
        model = self._model
        if model.busy and (model.awaited or not model.prepared):
            return "Waiting for the model."
        behind = self._check.is_behind(model.prepared[1] if model.prepared else None)
        return "Checking the data." if behind else None

    def plan(self, *, launching: bool, unsaved: bool) -> Plan:
        data, process, gpu = self._check.data, self._draft.read()[0], self._shell.gpu
        warnings = [*data.warnings, *idle_settings(process, data)] if data else []
        return Plan(
            size=self._size(data) if data else None,
            memory=self._model.memory.get(self._model.chosen.name),
            warnings=list(map(in_form_words, warnings)),
            obstacle=self.obstacle,
            waiting_for=self.waiting_for,
            launching=launching,
            unsaved=unsaved,
            queues=gpu.training_elsewhere or (gpu.holder is not None and not self.probing.busy),
        )

    def _size(self, data: RunData) -> RunSize:
        draft, pace, seconds = self._draft, self._pace(), None
        if pace and self._model.prepared:
            work = work_in_tokens(draft.read()[0], data, draft.objective, software=draft.software)
            seconds = work * read_config(self._model.prepared[0].config).parameters / pace
        return RunSize(
            steps=data.total_steps,
            epochs=data.batches.epochs_through(data.total_steps),
            examples=len(data.main),
            held_out=len(data.validation),
            seconds=seconds,
        )

    def settings(self) -> Settings:
        draft, data = self._draft, self._check.data
        objective, typed = draft.objective, draft.typed
        start = draft.start.weights if draft.start else None
        unset = {
            "network.linear": start.rank if start else DEFAULT_RANK,
            "network.linear_alpha": start.alpha if start else DEFAULT_ALPHA,
            **{f"objective.{name}": value for name, value in PARAMETERS[objective].items()},
        }
        if objective != "custom":
            unset["train.lr"] = (self._objective or Objective).default_lr
        if data:
            unset["train.steps"] = data.total_steps
            unset["train.epochs"] = round(data.batches.epochs_through(data.total_steps), 2)
        own = draft.objective_keys(objective)
        # A teacher's formats mean nothing until there is a teacher.
        later = () if "objective.teacher.name_or_path" in typed else "objective.teacher.quantize"
        shown = [x for x in fields() if x.startswith(own) and not x.startswith(later)]
        return Settings(
            name=draft.name,
            default_name=self._shell.runs.unused_name(draft.default_name),
            values=typed,
            automatic={key: f"{value:.10g}" for key, value in unset.items()} | draft.automatic,
            problems=draft.read()[1],
            objective=objective,
            objective_keys=[*shown, *(key for key in typed if key.startswith("objective."))],
            unfit_objectives=[
                x
                for x in PARAMETERS
                if draft.examples and x in BUILT_IN and BUILT_IN[x].takes_pairs != draft.pairs
            ],
            code_needs_consent=draft.code_needs_consent,
            start=draft.start.run if draft.start else None,
            start_path=draft.values.get(START),
            software=draft.software,
            short=draft.short,
        )
