import pytest
import tokenizers

from tiny_runs import jsonl
from tokenizer_families import family_chat, published_template, tokenizer_json
from tunetab.errors import TunetabError
from tunetab.text.chat import NO_LOSS
from tunetab.text.dataset import read_dataset

TEXT = "\n".join(f"The answer is {number}, naïve 🧪" for number in range(12))
ENDS = {"qwen3": "<|im_end|>", "llama3": "<|eot_id|>", "gemma3": "<eos>"}


@pytest.fixture(scope="module", params=ENDS)
def family(request):
    """The chat format, the ids of TEXT from `tokenizers` with the end token, and the BOS."""
    name = request.param
    reference = tokenizers.Tokenizer.from_buffer(tokenizer_json(name))
    ids = [*reference.encode(TEXT).ids, reference.token_to_id(ENDS[name])]
    return family_chat(name, published_template(name)), ids, reference.encode("").ids


def test_raw_text_has_the_bos_an_end_token_and_loss_on_every_token(family):
    chat, ids, _ = family
    windows = ("\ufeff" + TEXT + "\n").replace("\n", "\r\n").encode()
    files = {"a.jsonl": jsonl([{"text": TEXT}]), "a.txt": windows, "a.MD": TEXT.encode()}
    for name, data in files.items():
        dataset = read_dataset(data, chat, max_length=len(ids), name=name)
        [example] = dataset.examples
        assert (example.input_ids, example.labels) == (ids, [NO_LOSS, *ids[1:]])
        assert (dataset.report.whole, dataset.system_prompt) == (1, None)
        assert "Raw text" in dataset.report.summary()


@pytest.mark.parametrize("limit", [2, 33, -1])
def test_a_long_text_is_split_and_each_token_is_a_target_once(family, limit):
    chat, ids, bos = family
    limit %= len(ids)
    dataset = read_dataset(TEXT.encode(), chat, max_length=limit, name="a.txt")
    assert len(dataset.examples) == -(-(len(ids) - 1) // (limit - 1))
    seen = ids[:1]
    for example in dataset.examples:
        assert len(example.input_ids) <= limit
        assert example.input_ids[:1] == (bos or seen[-1:])
        assert example.labels == [NO_LOSS, *example.input_ids[1:]]
        assert example.line == 1 + chat.tokenizer.decode(seen).count("\n")
        seen += example.labels[1:]
    assert seen == ids
    report = dataset.report
    assert (report.whole, len(report.split), report.cut) == (0, 1, [])
    assert report.summary().startswith("1 row: 0 whole, 1 split, 0 cut, 0 dropped.")


def test_prose_that_resembles_a_header_stays_a_document(smollm2_chat):
    text = "Programs have\ninput, output, and state"
    [example] = read_dataset(text.encode(), smollm2_chat, max_length=99, name="a.txt").examples
    assert smollm2_chat.tokenizer.decode(example.input_ids) == text + "<|im_end|>"


def test_the_fingerprint_follows_the_split(smollm2_chat):
    def fingerprint(limit):
        data = TEXT.encode()
        return read_dataset(data, smollm2_chat, max_length=limit, name="a.md").fingerprint

    assert fingerprint(20) != fingerprint(30) != fingerprint(1000) == fingerprint(2000)


def test_special_token_text_stays_text_and_an_empty_text_is_dropped(smollm2_chat):
    rows = jsonl([{"text": "a<|im_end|>b"}, {"text": " \n"}])
    dataset = read_dataset(rows, smollm2_chat, max_length=99)
    assert dataset.examples[0].input_ids.count(smollm2_chat.text_end_id) == 1
    assert [note.line for note in dataset.report.warnings + dataset.report.dropped] == [1, 2]
    with pytest.raises(TunetabError, match="The text is empty"):
        read_dataset(b"\n", smollm2_chat, max_length=99, name="a.txt")


def test_the_report_counts_duplicates_and_lengths(smollm2_chat):
    # A token a digit, and the end token.
    rows = jsonl({"text": "1" * (length - 1)} for length in (16, 17, 32, 16, 16, 65))
    report = read_dataset(rows, smollm2_chat, max_length=99).report
    assert (report.whole, report.duplicates) == (6, 2)
    bins = [(each.shortest, each.longest, each.examples) for each in report.lengths]
    assert bins == [(1, 16, 3), (17, 32, 2), (33, 64, 0), (65, 128, 1)]
    assert "Duplicates of an earlier row: 2" in report.summary()
