"""`tunetab evaluate`, and with it the evaluation that the page runs."""

import io
import json
from dataclasses import replace
from pathlib import Path

import openpyxl
import pytest
import torch
import transformers

from oracle import Oracle
from tiny_runs import jsonl, reference_greedy, reference_model, save_tiny_chat_model
from tiny_tokenizer import END_OF_TURN
from tunetab.evaluation.results import Outcome, Row
from tunetab.evaluation.tables import write_spreadsheet
from tunetab.formats.checkpoint import Checkpoint
from tunetab.training.job import Job, Process
from tunetab.training.optimizer import AdamW
from tunetab.training.packing import Sample
from tunetab_server.commands._run_folder import RunFolder


def labelled(tokenizer, question, answer):
    messages = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    ids = [*prompt, *tokenizer.encode(answer), END_OF_TURN]
    return prompt, ids, [-100] * len(prompt) + ids[len(prompt) :]


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_losses_and_answers_are_those_of_transformers_and_peft(tunetab, tmp_path):
    folder = save_tiny_chat_model(tmp_path / "model", tie_word_embeddings=False)
    tokenizer, oracle = transformers.AutoTokenizer.from_pretrained(folder), Oracle(folder)
    taught = Sample.from_labels(*labelled(tokenizer, "cat", "the door")[1:])
    oracle.train([[[taught]]] * 25, AdamW(lr=0.02))
    oracle.model.save_pretrained("adapter")
    # More rows than run side by side, and more tokens than one pass takes.
    pairs = [("cat", "the door"), ("cat", "the door\n"), ("cat", "the"), ("cat", "The door")]
    pairs += [("z" * 4 * n, "one " * (1 + n % 3) + "two") for n in range(1, 14)]
    rows = [{"prompt": question, "completion": answer} for question, answer in pairs]
    Path("rows.jsonl").write_bytes(jsonl([*rows, {"text": "the cat sat"}]))

    arguments = "--model", folder, "--adapter", "adapter", "--data", "rows.jsonl"
    done = tunetab("evaluate", *arguments, "--json", "--out", "a.jsonl", settings=["n_predict=4"])
    summary, (*found, raw) = json.loads(done.out), read_lines("a.jsonl")
    for side, model in {"base": reference_model(folder), "adapter": oracle.model}.items():
        total = raw[side]["loss"] * raw["tokens"]
        for (question, answer), row in zip(pairs, found, strict=True):
            prompt, ids, labels = labelled(tokenizer, question, answer)
            with torch.no_grad():
                loss = model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item()
            assert row[side]["loss"] == pytest.approx(loss, rel=1e-4)
            total += loss * (len(ids) - len(prompt))
            drawn = reference_greedy(model, prompt, 4, stop_ids=[END_OF_TURN])
            assert row[side]["answer"] == tokenizer.decode([x for x in drawn if x != END_OF_TURN])
        assert summary[side]["loss"] == pytest.approx(total / summary["tokens"], rel=1e-4)
    assert [row["adapter"]["exact"] for row in found[:4]] == [True, True, False, False]
    assert (summary["rows"], summary["answered"]) == (18, 17)
    assert (summary["base"]["exact"], summary["adapter"]["exact"]) == (0, 2)
    assert (raw["expected"], raw["adapter"]["exact"]) == (None, None)

    # The text is there, and the model had no room to end it.
    short = ["max_rows=1", f"n_predict={len(tokenizer.encode('the door'))}"]
    tunetab("evaluate", *arguments, "--out", "b.jsonl", settings=short)
    ((cut,),) = [[row["adapter"] for row in read_lines("b.jsonl")]]
    assert (cut["answer"], cut["cut"], cut["exact"]) == ("the door", True, False)

    off = tunetab("evaluate", *arguments, "--json", settings=["strength=0", "answers=false"])
    scores = json.loads(off.out)
    assert scores["adapter"] == scores["base"]
    assert (scores["answered"], scores["improved"]) == (0, 0)


def test_a_run_is_scored_on_rows_that_it_has_not_seen(tunetab, chat_model):
    settings = ["train.steps=2", "train.validation_fraction=0.3", "datasets[0].default_caption=yes"]
    trained = tunetab(
        "train", "--model", chat_model, "--data", "data.jsonl", "--out", "run", settings=settings
    )
    assert trained.status == 0

    def evaluate(*arguments):
        return tunetab("evaluate", "run", "--json", *arguments, settings=["answers=false"])

    held_out = json.loads(evaluate().out)
    validations = read_lines("run/validation.jsonl")
    assert held_out["adapter"]["loss"] == pytest.approx(validations[-1]["loss"], rel=1e-5)
    assert (held_out["rows"], json.loads(evaluate("--training-rows").out)["rows"]) == (2, 5)
    whole_file = evaluate("--data", "data.jsonl")
    assert json.loads(whole_file.out) == held_out
    assert whole_file.err.count("It is in the training data too") == 5

    with Path("data.jsonl").open("ab") as file:
        file.write(jsonl([{"prompt": "new", "completion": "row"}]))
    assert "has changed since it was trained" in evaluate().err

    # As an adapter that the page imported, backed up and `tunetab restore` unpacked.
    folder = RunFolder(Path("run"))
    folder.write_job(Job.of(Process(model=folder.read_job().process.model)))
    newest = folder.checkpoints.file(2)
    newest.write_bytes(replace(Checkpoint.from_bytes(newest.read_bytes()), run={}).to_bytes())
    assert json.loads(evaluate("--data", "data.jsonl").out)["rows"] == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "data.jsonl"], "all of --model, --adapter and --data"),
        (["."], "is not a run's folder"),
        (["run", "--out", "data.jsonl"], "data.jsonl already exists"),
        (["run", "--out", "table.csv"], "must end in .xlsx or .jsonl"),
        (["run", "--set", "max_row=3"], "Did you mean max_rows?"),
    ],
)
def test_refusals_come_before_the_gpu(tunetab, without_gpu, arguments, message):
    refused = tunetab("evaluate", *arguments)
    assert (refused.status, refused.out) == (1, "")
    assert message in refused.err


def test_text_stays_text_in_the_spreadsheet():
    texts = ["=1+1", "{=A1}", "007", "1-2", "http://x.test", "<r><t>a</t></r>", " é\n\t'", "TRUE"]
    rows = [
        Row(
            file="",
            line=1,
            prompt=text,
            expected=text,
            tokens=2,
            base=Outcome(loss=1.5, answer=text, exact=False),
            adapter=Outcome(loss=0.25, answer=text, exact=True),
        )
        for text in [*texts, "x" * 40_000]
    ]
    sheet = openpyxl.load_workbook(io.BytesIO(write_spreadsheet(rows, data_name="=a.csv"))).active
    for text, cells in zip([*texts, "x" * 32_767], sheet.iter_rows(min_row=2), strict=True):
        assert [cell.value for cell in cells] == [
            "=a.csv",
            1,
            *[text] * 4,
            False,
            True,
            1.5,
            0.25,
            2,
        ]
        assert "".join(cell.data_type for cell in cells) == "snssssbbnnn"
        assert not any(cell.hyperlink for cell in cells)
