"""page.html in CPython: python examples/script.py HuggingFaceTB/SmolLM2-135M-Instruct"""

import asyncio
import sys

from tunetab.tuner import Tuner
from tunetab_server.store import ModelStore


async def main(model: str) -> None:
    questions = ["Who are you?", "Your name?", "Who is this?", "Say hello."]
    rows = [{"prompt": question, "completion": "I am Tabby."} for question in questions]

    tuner = await Tuner.open(ModelStore().open(model))
    print("Before:", await tuner.chat("Who are you?", temperature=0, n_predict=12))
    await tuner.train(
        rows,
        {"train.steps": 12, "train.batch_size": 1, "train.lr": 1e-3},
        on_step=lambda step: print(f"Step {step.step}: loss {step.loss:.3f}"),
    )
    print("After:", await tuner.chat("Who are you?", temperature=0, n_predict=12))
    tuner.close()


asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"))
