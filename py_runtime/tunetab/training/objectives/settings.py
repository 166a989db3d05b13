"""The `objective` section of a job."""

from collections.abc import Mapping
from typing import Annotated, Literal

from tunetab.errors import TunetabError
from tunetab.formats.bounds import Amount, Positive, Text
from tunetab.formats.quantization.settings import Quantization
from tunetab.formats.settings import Settings, about

ObjectiveType = Literal["sft", "dpo", "simpo", "orpo", "distill", "custom"]

# The numbers that each objective takes, with their defaults.
PARAMETERS: Mapping[ObjectiveType, Mapping[str, float]] = {
    "sft": {},
    "dpo": {"beta": 0.1, "sft_weight": 0.0},
    "simpo": {"beta": 2.0, "margin": 1.0, "sft_weight": 0.0},
    "orpo": {"beta": 0.1},
    "distill": {"temperature": 1.0, "sft_weight": 0.0},
    "custom": {},
}


class TeacherSettings(Quantization, frozen=True, kw_only=True):
    name_or_path: Annotated[
        Text | None,
        about(
            "Teacher model",
            "The model to learn from. It must have the same tokenizer.",
        ),
    ] = None


class ObjectiveSettings(Settings, frozen=True, kw_only=True):
    """A number left at None takes its default from PARAMETERS."""

    type: Annotated[
        Literal["auto", ObjectiveType],
        about(
            "Objective",
            "What training minimises. auto is orpo for chosen/rejected pairs and sft "
            "for other data, or distill with a teacher, or custom with code.",
        ),
    ] = "auto"
    beta: Annotated[
        Positive | None,
        about(
            "Beta",
            "For dpo (0.1) and simpo (2), the scale of the rewards: a larger one is "
            "content with a smaller change. For orpo (0.1), the weight of the preference.",
        ),
    ] = None
    margin: Annotated[
        Amount | None,
        about(
            "Target margin",
            "For simpo (1): by how much the chosen answer's reward should lead.",
        ),
    ] = None
    temperature: Annotated[
        Positive | None,
        about(
            "Distillation temperature",
            "For distill (1): above 1, the teacher's unlikely tokens count for more.",
        ),
    ] = None
    sft_weight: Annotated[
        Amount | None,
        about(
            "Weight of the SFT loss",
            "For dpo, simpo and distill (0): adds this much of the ordinary loss on "
            "the data's answers, or on the chosen ones.",
        ),
    ] = None
    teacher: Annotated[TeacherSettings, about("Teacher", "For distill, or for your own code.")] = (
        TeacherSettings()
    )
    code: Annotated[
        Text | None,
        about(
            "Your own objective",
            "Python that defines one Objective. It runs only with your consent.",
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.teacher.name_or_path is None and not self.teacher.is_default:
            raise TunetabError("objective.teacher has quantize settings, but no name_or_path.")

    def resolve(self, *, pairs: bool) -> ObjectiveType:
        """The objective for data of this kind. Refuses settings that it would not use."""
        teacher = self.teacher.name_or_path
        chosen: ObjectiveType
        if self.type != "auto":
            chosen = self.type
        elif self.code is not None:
            chosen = "custom"
        else:
            # DPO only ranks the two answers. Alone, it does not teach the chosen one.
            chosen = "distill" if teacher else "orpo" if pairs else "sft"
        if chosen == "custom" and self.code is None:
            raise TunetabError("The objective custom needs its Python in objective.code.")
        if chosen == "distill" and teacher is None:
            raise TunetabError("The objective distill needs objective.teacher.name_or_path.")
        unused = {
            "code": self.code is not None and chosen != "custom",
            "teacher": teacher is not None and chosen not in ("distill", "custom"),
        }
        for numbers in PARAMETERS.values():
            for key in numbers:
                unused[key] = getattr(self, key) is not None and key not in PARAMETERS[chosen]
        for key in filter(unused.get, unused):
            raise TunetabError(
                f"objective.{key} is set, but the objective is {chosen}, which does not use it. "
                "Leave it out, or change objective.type."
            )
        return chosen

    def parameters(self, chosen: ObjectiveType) -> dict[str, float]:
        return {
            key: default if getattr(self, key) is None else getattr(self, key)
            for key, default in PARAMETERS[chosen].items()
        }
