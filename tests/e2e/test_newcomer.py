"""A newcomer's whole path on the real SmolLM2-135M-Instruct, checked against PEFT."""

import re
import zipfile

import peft
import safetensors.torch
import torch
import transformers
from playwright.sync_api import expect

from oracle import relative_error
from tunetab.formats.peft import read_peft
from tunetab.generation.context import Context
from tunetab.models.lora import Adapter
from tunetab.models.model import load_model

# Without a system message the template adds a long one, and every token costs a software GPU dear.
SYSTEM = {"role": "system", "content": "Reply"}
QUESTION = "Hello"
ANSWER = "Yes"
STEPS = 3


def conversation(question):
    return [SYSTEM, {"role": "user", "content": question}]


async def last_logits(device, source, files, ids):
    model = await load_model(device, source)
    adapter = await Adapter.create(model, read_peft(files))
    context = await Context.create(model, n_ctx=64, adapter=adapter)
    try:
        return await context.advance(ids)
    finally:
        for held in (context, adapter, model):
            held.dispose()


def train_with_a_reload(user):
    page = user.page
    answer = {"role": "assistant", "content": ANSWER}
    user.choose([{"messages": [*conversation(word), answer]} for word in ("Hi", "Hey")], "my.jsonl")
    expect(page.locator("#report-whole")).to_have_text("2")
    user.set({"Steps": STEPS})
    run_id = user.press_train()
    saved = user.wait_until_saved(1)
    first_loss = re.search(r"from [\d.]+ at step 1", page.locator("#chart").aria_snapshot())[0]

    user.go("new")
    user.set({"Rank": 4})
    expect(page.locator("#view-new .field.changed", has_text="Rank")).to_be_visible()
    user.go("run", run=run_id)
    expect(user.status).to_have_attribute("data-run", run_id)
    page.reload()
    expect(page.locator("#run-warnings")).to_contain_text(f"from its checkpoint at step {saved}")
    expect(page.locator("#chart").get_by_role("img", name=first_loss)).to_be_visible()
    expect(user.status).to_have_text("Training")
    user.wait_until_saved(STEPS)
    expect(user.status).to_have_text("Finished")
    expect(page.locator("#run-step")).to_have_text(f"{STEPS} / {STEPS}")
    expect(user.go("new").locator("#models .choice:has(:checked)")).to_contain_text("saved here")
    expect(user.setting("Rank")).to_have_value("4")
    expect(page.locator("#plan")).to_contain_text("my.jsonl. Choose it under Data")


def chat_both_ways(user):
    """The whole answer with the adapter, and the first words of the base model's."""
    base, tuned = (user.answers.nth(index) for index in range(2))
    user.ask(QUESTION)
    expect(tuned).to_have_attribute("data-ending", "complete")
    expect(base.locator(".answer-text")).to_have_text(re.compile(r"\S+ \S+"))
    user.page.keyboard.press("Escape")
    expect(base).to_have_attribute("aria-busy", "false")
    return tuple(answer.locator(".answer-text").text_content() for answer in (tuned, base))


def test_a_newcomer_trains_chats_and_downloads(
    new_user, page, serve, smollm2, store, native, tmp_path
):
    user = new_user(page)
    with serve() as url:
        train_with_a_reload(user.open(url))
        tuned, base = chat_both_ways(user)
        with zipfile.ZipFile(user.download().path()) as archive:
            archive.extractall(tmp_path)
        code = user.page.locator("#export-usage:visible").inner_text()
        user.page.close()

    folder = tmp_path / "my-adapter"
    assert 'from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", revision="' in code
    assert f'from_pretrained(model, "{folder.name}")' in code
    reference = transformers.AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)
    linear_modules = sum(isinstance(x, torch.nn.Linear) for x in reference.model.modules())
    reference = peft.PeftModel.from_pretrained(reference, folder)
    loaded = peft.get_peft_model_state_dict(reference)
    downloaded = safetensors.torch.load_file(folder / "adapter_model.safetensors")
    assert loaded.keys() == downloaded.keys()
    assert all(torch.equal(loaded[key], downloaded[key]) for key in loaded)
    assert sum(bool(x.any()) for key, x in loaded.items() if "lora_B" in key) == linear_modules

    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    prompt = tokenizer.apply_chat_template(
        conversation(QUESTION), add_generation_prompt=True, return_tensors="pt"
    )
    ids = prompt["input_ids"][0].tolist()
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    ours = native.run(last_logits, store.open(smollm2), files, ids)
    with torch.no_grad():
        assert relative_error(ours, reference(**prompt).logits[0, -1].numpy()) <= 1e-4

    def greedy_answer():
        output = reference.generate(**prompt, do_sample=False, max_new_tokens=24)
        return tokenizer.decode(output[0, len(ids) :], skip_special_tokens=True)

    assert tuned == greedy_answer() == ANSWER
    with reference.disable_adapter():
        assert greedy_answer().startswith(base)
