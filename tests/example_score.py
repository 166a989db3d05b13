"""Trains SmolLM2-135M-Instruct on café orders with Tunetab and with PEFT, and scores both.

example_score.py FOLDER keeps its files there, and goes on from them when it is run again.
transformers makes PEFT's ids and scores every adapter, so no Tunetab code judges Tunetab.
"""

import json
import subprocess
import sys
from pathlib import Path

import peft
import torch
import transformers

from tunetab.examples import BUNDLED

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "JSON"
# Rows 101 to 150 served to choose the settings.
TRAINING, HELD_OUT = slice(0, 54), slice(150, 200)
RANK, ALPHA, LR, BATCH = 16, 32, 1e-3, 1
LONGEST_ANSWER = 40


def read_rows(part):
    rows = map(json.loads, BUNDLED["cafe-orders"].read().splitlines()[part])
    return [row | {"system": SYSTEM} for row in rows]


def load_tokenizer():
    """tokenizer.json as it stands: AutoTokenizer splits this model's digits in another way."""
    return transformers.PreTrainedTokenizerFast.from_pretrained(MODEL)


def load_base():
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)


def prompt_of(row, tokenizer):
    turns = [
        {"role": "system", "content": row["system"]},
        {"role": "user", "content": row["prompt"]},
    ]
    return tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)


def mean_loss(model, rows, tokenizer):
    """Over the answers' tokens, each answer's end-of-turn token among them."""
    total = count = 0
    for row in rows:
        prompt = tokenizer.encode(prompt_of(row, tokenizer))
        answer = [*tokenizer.encode(row["completion"]), tokenizer.eos_token_id]
        logits = model(torch.tensor([prompt + answer[:-1]]), logits_to_keep=len(answer)).logits[0]
        total += torch.nn.functional.cross_entropy(logits, torch.tensor(answer), reduction="sum")
        count += len(answer)
    return total / count


def train_with_peft(model, rows, tokenizer):
    batches = [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]
    parameters = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=LR, weight_decay=0)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, len(batches))
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = mean_loss(model, batch, tokenizer)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def train_with_tunetab(folder, rows):
    data = folder / "training.jsonl"
    data.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    settings = {
        "network.pretrained_lora_path": folder / "initial",
        "train.lr": LR,
        "train.lr_scheduler": "linear",
        "train.warmup_steps": 0,
        "train.batch_size": BATCH,
        "train.epochs": 1,
        "train.shuffle": "false",
        "train.validation_fraction": 0,
        "save.save_every": 3,
    }
    command = [sys.executable, "-m", "tunetab_server", "train", "--resume", "--model", MODEL]
    command += ["--data", data, "--out", folder / "tunetab"]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    subprocess.run(command, check=True, stdout=sys.stderr)


@torch.no_grad()
def score(model, rows, tokenizer):
    prompts = [prompt_of(row, tokenizer) for row in rows]
    batch = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
    ids = model.generate(**batch, do_sample=False, max_new_tokens=LONGEST_ANSWER)
    answers = tokenizer.batch_decode(ids[:, batch.input_ids.shape[1] :], skip_special_tokens=True)
    right = sum(answer == row["completion"] for answer, row in zip(answers, rows, strict=True))
    return f"{right} of {len(rows)} exact, loss {mean_loss(model, rows, tokenizer):.5f}"


def new_adapter():
    torch.manual_seed(0)
    config = peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear")
    return peft.get_peft_model(load_base(), config)


def main(folder):
    training, held_out, tokenizer = read_rows(TRAINING), read_rows(HELD_OUT), load_tokenizer()
    assert not {row["prompt"] for row in training} & {row["prompt"] for row in held_out}
    model = new_adapter()
    model.save_pretrained(folder / "initial")
    if not (folder / "tunetab/adapter").exists():
        train_with_tunetab(folder, training)

    print(f"Before:  {score(model, held_out, tokenizer)}")
    theirs = train_with_peft(model, training, tokenizer)
    print(f"PEFT:    {score(model, held_out, tokenizer)}")
    model = peft.PeftModel.from_pretrained(load_base(), folder / "tunetab/adapter")
    print(f"Tunetab: {score(model, held_out, tokenizer)}")
    metrics = (folder / "tunetab/metrics.jsonl").read_text().splitlines()
    gaps = [abs(json.loads(line)["loss"] - x) for line, x in zip(metrics, theirs, strict=True)]
    print(f"The training losses of {len(gaps)} steps differ by at most {max(gaps):.1e}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
