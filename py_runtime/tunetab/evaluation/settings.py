"""What can be set for an evaluation."""

from tunetab.formats.bounds import Size, Strength
from tunetab.formats.settings import Settings
from tunetab.text.columns import Columns


class EvaluationSettings(Settings, frozen=True, kw_only=True):
    max_rows: Size | None = None  # the first ones; None: all
    answers: bool = True  # False: only the loss, which is much quicker
    # Of each answer. None: twice the tokens of the expected one, and 16 more.
    n_predict: Size | None = None
    strength: Strength = 1.0

    # How another file is read. Whatever is not given is as in the run.
    max_length: Size | None = None
    system_prompt: str | None = None  # of rows that have none
    columns: Columns = Columns()
