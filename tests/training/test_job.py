import json
import re
from pathlib import Path

import pytest

from tunetab.errors import TunetabError
from tunetab.formats.settings import describe, flatten, read_settings, with_settings
from tunetab.training.job import Job, Process, read_job, write_job
from tunetab.training.sections import TrainSettings

YAML = """\
job: extension
config:
  name: café
  process:
    - type: text_trainer
      datasets:
        - folder_path: data.jsonl
      network: {type: lora, linear: 4, modules: [q_proj]}
      save:
      train:
        lr: 1e-4  # YAML reads this as text
        steps: 0
meta: {name: mine, version: 1.0}
"""
PROCESS = {
    "datasets": [{"folder_path": "data.jsonl"}],
    "network": {"linear": 4, "modules": ["q_proj"]},
    "train": {"lr": 0.0001, "steps": 0},
}
JSON = json.dumps({"config": {"name": "café", "process": [PROCESS]}}, indent="\t")

IMAGE_KEYS = """
datasets[0].mask_path datasets[0].caption_ext datasets[0].shuffle_tokens datasets[0].resolution
datasets[0].cache_latents_to_disk train.bypass_guidance_embedding train.train_unet
train.train_text_encoder train.noise_scheduler model.is_flux model.is_lumina2 sample.width
sample.height
"""


@pytest.mark.parametrize(("name", "text"), [("job.yaml", YAML), ("JOB.JSON", JSON)])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_job_reads_alike_however_it_was_saved(name, text, encoding, line_end):
    job = read_job(text.replace("\n", line_end).encode(encoding), name=name)
    assert job.config.name == "café"
    assert job.process == read_settings(Process, PROCESS)
    assert (job.process.train.lr, job.process.train.steps) == (1e-4, 0)


@pytest.mark.parametrize("name", ["job.yaml", "job.json"])
def test_a_written_job_reads_back(name):
    prompts = [
        "No",
        "null",
        "None",
        "010",
        "[1]",
        " a: b # c",
        "one\r\n two \n",
        "é\x85\u2028",
        "~",
    ]
    changes = {"training_folder": "1e3", "train.lr": 1e-5, "sample.prompts": prompts}
    job = read_job(YAML.encode())
    job = job.with_process(with_settings(job.process, changes | {"model.quantize": False}))
    assert read_job(write_job(job, name=name), name=name) == job


def test_unquoted_values_are_read_by_the_type_of_their_setting():
    process = read_job(b"""
config:
  process:
    - train: {steps: 010, lr: !!float 1e-4, shuffle: No, lr_scheduler: Cosine}
      save: {dtype: float16}
      sample:
        neg:
        prompts: [No, 1:30, 1.50, 2026-03-04, "\\ud83c\\udf75"]
""").process
    train = process.train
    assert (train.steps, train.shuffle, train.lr_scheduler) == (10, False, "cosine")
    assert (process.save.dtype, process.sample.neg) == ("f16", "")
    assert process.sample.prompts == ("No", "1:30", "1.50", "2026-03-04", "🍵")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("[1]", "must hold keys and values"),
        (f"[{'row, ' * 99}]", "must hold keys and values, not .{80}.$"),
        ("config: [", "cannot be read"),
        ('config: {name: "\\ud83c"}', "half of a character"),
        pytest.param(f"format_version: {'9' * 5000}", "format_version cannot be", id="digits"),
        ("```yaml\njob: train\n```", "Take away any ``` lines"),
        ("job:\xa0train\nconfig: {}", "no-break spaces"),
        ("config:\n\xa0\xa0name: a", r"Unknown setting '\\xa0\\xa0name'"),
        ("config:\n\tname: a", "line 2: YAML takes spaces"),
        ('config: {name: "C:\\new"}', "control character"),
        ("config: {process: [{sample: {prompts: [Say: hi]}}]}", "in quotes"),
        ("config: {process: [{sample: {sampler: flowmatch}}]}", "for image models"),
        ("config: {process: [{train: {steps: 1.000}}]}", "without a separator"),
        ("config: {process: [{device: tpu}]}", "device cannot be 'tpu'"),
        ("format_version: 2\nnovelty: 1", "version 2.*Update Tunetab"),
        ("train: {lr: 1}", "belongs in the list under config.process"),
        ("config: {process: []}", "one process, not 0"),
        ("config: {process: {train: {}}}", "config.process must be a list"),
        ("config: {process: [{type: sd_trainer}]}", "sd_trainer.*for image models"),
        ("config: {process: [{train: {lr: 1, lr: 2}}]}", "lr appears twice"),
        ("config: {process: [{train: {step: 1}}]}", r"mean config.process\[0\].train.steps"),
        ("config: {process: [{datasets: [{resolution: [512]}]}]}", "resolution is for image"),
    ],
)
def test_a_bad_job_file_is_refused_with_the_cause(text, message):
    with pytest.raises(TunetabError, match=rf"^job\.yaml.*{message}"):
        read_job(text.encode())


def test_one_refusal_lists_all_that_an_image_job_must_change():
    with pytest.raises(TunetabError) as refusal:
        read_job(b"""
config:
  process:
    - type: sd_trainer
      datasets: [{caption_ext: txt}, {resolution: [512]}]
      train: {gradient_accumulation_steps: 1, optimizer: adamw8bit, lr: 1e-4}
""")
    keys = re.findall(r"(?m)^.*?process\[0\]\.([\w.\[\]]*\w)", str(refusal.value))
    assert keys == [
        "type",
        "datasets[0].caption_ext",
        "datasets[1].resolution",
        "train.gradient_accumulation_steps",
        "train.optimizer",
    ]


def test_a_repeated_json_key_is_refused():
    with pytest.raises(TunetabError, match="job appears twice"):
        read_job(b'{"job": "train", "job": "train"}', name="job.json")


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("train.lr", "1e-4", 1e-4),
        ("train.lr", ".5", 0.5),
        ("train.lr", "0", 0),
        ("train.steps", "1e3", 1000),
        ("train.steps", "null", None),
        ("train.shuffle", "False", False),
        ("train.gradient_checkpointing", "true", True),
        ("train.optimizer_params.betas", "0.8,0.9", (0.8, 0.9)),
        ("train.optimizer_params.betas", "[0, 0.9]", (0, 0.9)),
        ("train.dtype", "f16", "f16"),
        ("network.layers", "0", (0,)),
        ("network.layers", "0,2", (0, 2)),
        ("network.modules", "q_proj, v_proj", ("q_proj", "v_proj")),
        ("network.modules", "[q_proj,v_proj]", ("q_proj", "v_proj")),
        ("network.modules", '["q_proj"]', ("q_proj",)),
        ("network.pretrained_lora_path", "007", "007"),
        ("network.pretrained_lora_path", "null", None),
        ("training_folder", "true", "true"),
    ],
)
def test_command_line_text_is_read_by_the_type_of_its_setting(key, text, value):
    assert dict(flatten(with_settings(Process(), {key: text})))[key] == value


def test_none_is_not_taken_for_the_default_quantisation():
    with pytest.raises(TunetabError, match=r"quantize cannot be 'none'.*false"):
        with_settings(Process(), {"model.quantize": "none"})


def test_a_whole_section_can_be_set_and_then_changed():
    train = with_settings(Process(), {"train": '{"steps": 2}', "train.optimizer_params.eps": "1"})
    assert (train.train.steps, train.train.optimizer_params.eps) == (2, 1)
    with pytest.raises(TunetabError, match="train must hold keys and values"):
        with_settings(Process(), {"train": "3", "train.lr": "1"})


@pytest.mark.parametrize("key", ["datasets[0].folder_path", "datasets.0.folder_path"])
def test_list_items_are_set_by_index(key):
    assert with_settings(Process(), {key: "a.jsonl"}).datasets[0].folder_path == "a.jsonl"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("train.lr", "-1"),
        ("train.lr", "nan"),
        ("train.lr", "inf"),
        ("train.lr", "0,001"),
        ("train.lr", ""),
        ("train.lr", True),
        ("train.steps", "1.5"),
        ("train.batch_size", "0"),
        ("train.gradient_accumulation", "0"),
        ("train.lr_scheduler", "cosin"),
        ("train.validation_fraction", "1"),
        ("train.seed", "-1"),
        ("train.dtype", "bf16"),
        ("train.optimizer_params.betas", "0.9"),
        ("network.linear", "0"),
        ("network.layers", "[]"),
    ],
)
def test_bad_values_are_named(key, value):
    with pytest.raises(TunetabError, match=f"^{re.escape(key)} cannot be"):
        with_settings(Process(), {key: value})


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("train.learning_rate", "Did you mean train.lr?"),
        ("train.batchsize", "Did you mean train.batch_size?"),
        ("trian.steps", "Did you mean train.steps?"),
        ("steps", "Did you mean train.steps?"),
        ("train.weight_decay", "Did you mean train.optimizer_params.weight_decay?"),
        ("network.alpha", "Did you mean network.linear_alpha?"),
        ("network.rank", "is called network.linear"),
        ("save.zzz", "save has: dtype, save_every, max_step_saves_to_keep"),
        ("train.lr.x", "Unknown setting"),
        ("sample.width", "is for image models"),
    ],
)
def test_unknown_keys_get_advice(key, advice):
    with pytest.raises(TunetabError) as refusal:
        with_settings(Process(), {key: "1"})
    assert key in str(refusal.value)
    assert advice in str(refusal.value)


def test_settings_made_in_python_are_checked_too():
    with pytest.raises(TunetabError, match="batch_size cannot be 0"):
        TrainSettings(batch_size=0)


def test_every_setting_has_a_title_and_a_description():
    assert [each.key for each in describe(Job) if not (each.title and each.description)] == []


def test_keys_for_image_models_say_so():
    for key in IMAGE_KEYS.split():
        with pytest.raises(TunetabError, match=f"{re.escape(key)} is for image models"):
            with_settings(Process(), {key: "1"})


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs" / "jobs.md").read_text(encoding="utf-8")
    keys = [setting.key for setting in describe(Process) if ".columns." not in setting.key]
    assert [key for key in keys if f"`{key}`" not in manual] == []
    example = manual.partition("```yaml\n")[2].partition("```")[0]
    assert read_job(example.encode()).process.datasets[1].is_reg
