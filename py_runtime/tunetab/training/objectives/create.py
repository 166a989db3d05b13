"""From a job's settings to its objective. Nothing here needs the GPU."""

from collections.abc import Awaitable, Callable, Sequence

from tunetab.errors import TunetabError
from tunetab.formats.manifest import ModelSource
from tunetab.progress import OnProgress
from tunetab.text.tokenizer import Tokenizer
from tunetab.training.objectives.base import Objective, check_units
from tunetab.training.objectives.builtin import Distillation, Dpo, Orpo, Simpo, SupervisedFineTuning
from tunetab.training.objectives.custom import CustomObjective
from tunetab.training.objectives.settings import ObjectiveSettings, TeacherSettings
from tunetab.training.objectives.teacher import Teacher
from tunetab.training.packing import Pair, Unit

# Either the answer, or a function that shows the source to the user and gives their answer.
Consent = bool | Callable[[str], Awaitable[bool]]
OpenTeacher = Callable[[TeacherSettings], Awaitable[ModelSource]]

BUILT_IN: dict[str, type[Objective]] = {
    "sft": SupervisedFineTuning,
    "dpo": Dpo,
    "simpo": Simpo,
    "orpo": Orpo,
    "distill": Distillation,
}


class ConsentError(TunetabError):
    def __init__(self, code: str) -> None:
        super().__init__(
            "This job contains Python (objective.code), and none of it was run. It could do "
            "whatever you can, so read it first. If you trust it, allow it: on the page when "
            "asked, with --allow-code on the command line, or with allow_code=True in Python."
        )
        self.code = code


async def create_objective(
    settings: ObjectiveSettings,
    units: Sequence[Unit],
    *,
    tokenizer: Tokenizer | None = None,
    open_teacher: OpenTeacher | None = None,
    allow_code: Consent = False,
    on_progress: OnProgress | None = None,
) -> Objective:
    """`units` is all the data, or one of each kind and the longest.

    The model's `tokenizer` and `open_teacher` are needed only if the settings name a teacher.
    `on_progress` follows its upload, when a trainer loads it.
    """
    chosen = settings.resolve(pairs=any(isinstance(unit, Pair) for unit in units))
    objective: Objective
    if settings.code is not None:
        answer = await allow_code(settings.code) if callable(allow_code) else allow_code
        if answer is not True:
            raise ConsentError(settings.code)
        objective = CustomObjective(settings.code)
    else:
        objective = BUILT_IN[chosen](**settings.parameters(chosen))
    check_units(objective, units)

    # Last, since it may download gigabytes.
    if name := settings.teacher.name_or_path:
        if tokenizer is None or open_teacher is None:
            raise TunetabError(f"The job names the teacher {name}, but it was not given.")
        objective.teacher = await Teacher.of(
            tokenizer, await open_teacher(settings.teacher), on_progress
        )
        _check_positions(objective.teacher, units)
    return objective


def _check_positions(teacher: Teacher, units: Sequence[Unit]) -> None:
    name, most = teacher.source.manifest.name, teacher.config.max_positions
    longest = max((sample.tokens for unit in units for sample in unit.samples), default=0)
    if longest > most:
        raise TunetabError(
            f"The longest example needs {longest:,} positions and the teacher {name} has "
            f"{most:,}. Set train.max_length to {most} or less."
        )
