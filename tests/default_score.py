"""Scores a job's default length and rate on café orders: default_score.py ROWS [EPOCHS]...

PEFT does the training, in Tunetab's order and at its rates, as it is the quicker without a GPU.
"""

import sys

import torch

from example_score import HELD_OUT, load_tokenizer, mean_loss, new_adapter, read_rows, score
from tunetab.training.batches import Batches, Item, count_steps
from tunetab.training.objectives import Objective
from tunetab.training.schedule import Schedule
from tunetab.training.sections import TrainSettings


def train(rows, settings, tokenizer):
    model, steps = new_adapter(), count_steps(len(rows), settings)
    batches = Batches([Item(1, lambda row=row: row) for row in rows], settings)
    schedule = Schedule(settings=settings, total_steps=steps, peak=Objective.default_lr)
    parameters = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(parameters, weight_decay=0)
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        mean_loss(model, batches.for_step(step).batches[0], tokenizer).backward()
        torch.nn.utils.clip_grad_norm_(parameters, settings.max_grad_norm)
        optimizer.param_groups[0]["lr"] = schedule.lr(step)
        optimizer.step()
    return model, steps


def main(count, *other_epochs):
    assert int(count) <= HELD_OUT.start
    rows, tokenizer = read_rows(slice(int(count))), load_tokenizer()
    for epochs in [None, *map(float, other_epochs)]:
        model, steps = train(rows, TrainSettings(epochs=epochs), tokenizer)
        result = score(model, read_rows(HELD_OUT), tokenizer)
        print(f"Epochs {epochs or 'unset'}, {steps} steps: {result}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
