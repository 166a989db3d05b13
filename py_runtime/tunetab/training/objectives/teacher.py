"""A second, frozen model whose token ids mean what the trained model's mean."""

from dataclasses import dataclass
from typing import Self

from tunetab.errors import TunetabError
from tunetab.formats.manifest import ModelSource
from tunetab.models.config import ModelConfig, read_config
from tunetab.progress import OnProgress
from tunetab.text.tokenizer import Tokenizer

_TOKENIZER, _CONFIG = "tokenizer.json", "tokenizer_config.json"


@dataclass(frozen=True)
class Teacher:
    """Where its weights lie. A trainer plans for them, loads them and frees them."""

    source: ModelSource
    on_progress: OnProgress | None = None  # as `load_model` takes it

    def __post_init__(self) -> None:
        if self.config.canvas_length:
            raise TunetabError(
                f"{self.source.manifest.name} is a block-diffusion model. It predicts no next "
                "token, so it cannot be a teacher."
            )

    @property
    def config(self) -> ModelConfig:
        return read_config(self.source.manifest.config)

    @classmethod
    async def of(
        cls, student: Tokenizer, source: ModelSource, on_progress: OnProgress | None = None
    ) -> Self:
        """Refuses a model with another tokenizer."""
        name = source.manifest.name
        if _TOKENIZER not in source.manifest.files:
            raise TunetabError(f"The teacher {name} has no {_TOKENIZER}.")
        try:
            config = await source.read_file(_CONFIG) if _CONFIG in source.manifest.files else None
            theirs = Tokenizer(await source.read_file(_TOKENIZER), config)
        except TunetabError as error:
            raise TunetabError(f"The teacher {name} cannot be used. {error}") from error
        if difference := _first_difference(theirs, student):
            raise TunetabError(
                f"The teacher {name} has another tokenizer than the model: {difference}. "
                "Choose a teacher of the same family."
            )
        return cls(source, on_progress)

    @property
    def fingerprint(self) -> str:
        return self.source.manifest.fingerprint


def _first_difference(teacher: Tokenizer, student: Tokenizer) -> str | None:
    for token_id in range(max(teacher.vocab_size, student.vocab_size)):
        if teacher.token_bytes(token_id) != student.token_bytes(token_id):
            theirs, ours = (x.decode([token_id]) for x in (teacher, student))
            return (
                f"token {token_id} is {repr(theirs) if theirs else 'unused'} for the teacher and "
                f"{repr(ours) if ours else 'unused'} for the model"
            )
    return None
