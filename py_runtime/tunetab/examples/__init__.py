"""Small datasets that ship with Tunetab, so that a first run needs no file."""

from dataclasses import dataclass
from importlib.resources import files


@dataclass(frozen=True, kw_only=True)
class BundledExample:
    title: str
    description: str
    try_prompts: list[str]  # none of them is in the data
    file_name: str
    pairs: bool = False  # chosen and rejected answers

    def read(self) -> bytes:
        return files(__name__).joinpath(self.file_name).read_bytes()


BUNDLED: dict[str, BundledExample] = {
    "cafe-orders": BundledExample(
        title="Café orders to JSON",
        description=(
            "200 one-sentence drink orders, each answered with the same four JSON fields. "
            "Synthetic and model-labelled."
        ),
        try_prompts=[
            "Three large mochas to go, please.",
            "Could I have a small mint tea for here?",
            "We'll take two medium lemonades out to the car.",
            "One big cappuccino, and I'll drink it here.",
        ],
        file_name="cafe_orders.jsonl",
    ),
    "lighthouse-museum": BundledExample(
        title="A museum's help desk",
        description=(
            "160 visitors' questions that teach 20 facts about an invented lighthouse museum. "
            "Synthetic and model-labelled."
        ),
        try_prompts=[
            "How much would two adults pay each?",
            "Is my dog allowed to come along?",
            "Where could we have some coffee?",
            "In which year was the tower built?",
        ],
        file_name="lighthouse_museum.jsonl",
    ),
    "short-answers": BundledExample(
        title="Short answers (preference pairs)",
        description=(
            "160 quiz questions, where a one-sentence answer is preferred to one that runs on. "
            "Synthetic and model-labelled."
        ),
        try_prompts=[
            "Which planet is the largest?",
            "Who painted the Mona Lisa?",
            "Who discovered penicillin?",
            "What is the highest mountain?",
        ],
        file_name="short_answers.jsonl",
        pairs=True,
    ),
}
