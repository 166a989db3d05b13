"""A job's datasets as the examples that it trains on and validates on. It needs no GPU."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import PurePath

from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.progress import unreported
from tunetab.text.chat import ChatFormat
from tunetab.text.dataset import Dataset, Example, read_dataset_in_steps, without_system_prompt
from tunetab.text.report import list_notes
from tunetab.text.rows import Data
from tunetab.text.steps import Steps, with_pauses
from tunetab.text.validation import split_validation, without_overlap
from tunetab.training.batches import Batches, Item, count_steps
from tunetab.training.inputs import RunInputs, data_paths
from tunetab.training.packing import Pair, Sample, Unit
from tunetab.training.sections import DatasetSettings, TrainSettings

# Gets a file's name, the rows done and all its rows.
OnRows = Callable[[str, int, int], object]


@dataclass(frozen=True, kw_only=True)
class RunData:
    settings: TrainSettings
    main: Sequence[Item]
    replay: Sequence[Item] = ()
    validation: Sequence[Item] = ()
    # Every file or folder that was read, by its path, in the job's order.
    datasets: Mapping[str, Dataset] = field(default_factory=dict)
    # The examples of `main` and `replay`, and those of `validation`. Where the job reads several
    # paths, each example's `file` begins with its own.
    training: Sequence[Example] = ()
    held_out: Sequence[Example] = ()
    system_prompt: str | None = None  # that of most rows of the largest main dataset
    warnings: Sequence[str] = ()

    @property
    def total_steps(self) -> int:
        return count_steps(len(self.main), self.settings)

    @property
    def fingerprints(self) -> list[str]:
        return [dataset.fingerprint for dataset in self.datasets.values()]

    @cached_property
    def thinking(self) -> bool:
        """Whether most examples end in an answer with reasoning."""
        last = [
            x.conversation.messages[x.answers[-1]]
            for x in self.training
            if x.conversation and x.answers
        ]
        return 2 * sum(bool(answer.reasoning) for answer in last) > len(last)

    @property
    def items(self) -> list[Item]:
        """All that may reach the model, twins included."""
        items = [*self.main, *self.replay, *self.validation]
        return items + [item.twin for item in items if item.twin]

    @cached_property
    def longest(self) -> int:
        """Tokens in an example, or in both sides of a pair."""
        return max(item.tokens for item in self.items)

    @cached_property
    def batches(self) -> Batches:
        return Batches(self.main, self.settings, replay=self.replay)

    @property
    def batch_tokens(self) -> int:
        return self.batches.most_batch_tokens()


@dataclass
class _Reading:
    dataset: Dataset
    twins: list[Example] | None = None  # of its examples, made when first needed


# What `read_run_data` read last. Keep one, and a change of settings reads only what it must.
DataCache = dict[Hashable, _Reading | RunData]


async def read_run_data(
    inputs: RunInputs,
    chat: ChatFormat,
    *,
    cache: DataCache | None = None,
    on_progress: OnRows | None = None,
) -> RunData:
    datasets, settings = inputs.process.datasets, inputs.process.train
    _check_datasets(datasets)
    cache = {} if cache is None else cache
    contents = tuple(_hashable(inputs.data[path]) for path in data_paths(inputs.process))
    how = settings.max_length, settings.validation_fraction, settings.seed, chat.fingerprint
    data = cache.get(key := (datasets, contents, how))
    if not isinstance(data, RunData):
        data = cache[key] = await _read_all(inputs, _Reader(inputs, chat, cache, on_progress))
    return dataclasses.replace(data, settings=settings)


def _hashable(data: Data) -> Hashable:
    return tuple(data.items()) if isinstance(data, Mapping) else data


async def _read_all(inputs: RunInputs, reader: "_Reader") -> RunData:
    datasets, settings = inputs.process.datasets, inputs.process.train
    main: list[Example] = []
    replay: list[Example] = []
    separate: dict[str, list[Example]] = {}
    prompts: list[tuple[int, str | None]] = []
    for index, each in enumerate(datasets):
        label = await reader.read(index, each.folder_path or "", for_training=True)
        (replay if each.is_reg else main).extend(reader.examples[label])
        if not each.is_reg:
            prompts.append((len(reader.examples[label]), reader.datasets[label].system_prompt))
        if each.validation_path:
            label = await reader.read(index, each.validation_path, for_training=False)
            separate[label] = reader.examples[label]
    reader.forget_unused()

    splitting = partial(reader.on_progress, "the held-out rows")
    kept, held_out = await with_pauses(
        split_validation(main, fraction=settings.validation_fraction, seed=settings.seed), splitting
    )
    if replay and held_out:
        held_out, _ = await with_pauses(without_overlap(held_out, replay), splitting)
        held = set(map(id, held_out))
        kept = [example for example in main if id(example) not in held]
    for label, examples in separate.items():
        unseen, notes = await with_pauses(without_overlap(examples, kept + replay), splitting)
        held_out += unseen
        reader.warnings += [f"In {label}:\n{list_notes(notes)}"] if notes else []
    return RunData(
        settings=settings,
        main=reader.items_of(kept),
        replay=reader.items_of(replay),
        validation=[item._replace(twin=None) for item in reader.items_of(held_out)],
        datasets=reader.datasets,
        training=kept + replay,
        held_out=held_out,
        system_prompt=max(prompts, key=lambda counted: counted[0])[1],
        warnings=reader.warnings,
    )


def _check_datasets(datasets: Sequence[DatasetSettings]) -> None:
    for index, each in enumerate(datasets or [DatasetSettings()]):
        if each.folder_path is None:
            raise TunetabError(f"datasets[{index}].folder_path must name the data to train on.")
    if all(each.is_reg for each in datasets):
        raise TunetabError(
            "Every dataset has is_reg, and replay data only goes along with other data. Add a "
            "dataset, or turn is_reg off."
        )


class _Reader:
    def __init__(
        self, inputs: RunInputs, chat: ChatFormat, cache: DataCache, on_progress: OnRows | None
    ) -> None:
        self._inputs, self._chat, self._cache = inputs, chat, cache
        self._max_length = inputs.process.train.max_length
        self.on_progress = on_progress or unreported
        self._used: set[Hashable] = set()
        self._items: dict[int, Item] = {}  # by the example's identity
        self.datasets: dict[str, Dataset] = {}
        self.examples: dict[str, list[Example]] = {}
        self.warnings: list[str] = []

    async def read(self, index: int, path: str, *, for_training: bool) -> str:
        """Gives the label under which `datasets` and `examples` now have it."""
        process = self._inputs.process
        settings = process.datasets[index]
        label = f"{path} (datasets[{index}])" if path in self.datasets else path
        reading = await self._reading(path, settings)
        examples = twins = reading.dataset.examples
        if for_training and settings.caption_dropout_rate:
            twins = await self._twins(path, reading)
            if all(twin is example for twin, example in zip(twins, examples, strict=True)):
                self.warnings.append(
                    f"datasets[{index}].caption_dropout_rate has no effect: no row of {path} has "
                    "a system prompt to drop."
                )
        items = await with_pauses(_make_items(examples, twins, settings))
        if len(process.datasets) > 1 or settings.validation_path:
            examples = [replace(e, file=f"{label}/{e.file}".rstrip("/")) for e in examples]
        self._items.update(zip(map(id, examples), items, strict=True))
        self.datasets[label], self.examples[label] = reading.dataset, examples
        return label

    def items_of(self, examples: Sequence[Example]) -> list[Item]:
        return [self._items[id(example)] for example in examples]

    def forget_unused(self) -> None:
        for key in self._cache.keys() - self._used:
            del self._cache[key]

    async def _reading(self, path: str, settings: DatasetSettings) -> _Reading:
        data, name = self._inputs.data[path], PurePath(path).name or path
        how = settings.columns, settings.default_caption, self._max_length, self._chat.fingerprint
        self._used.add(key := (name, _hashable(data), how))
        reading = self._cache.get(key)
        if not isinstance(reading, _Reading):
            dataset = await read_dataset_in_steps(
                data,
                self._chat,
                max_length=self._max_length,
                name=name,
                columns=settings.columns,
                default_system=settings.default_caption,
                on_lines=partial(self.on_progress, f"the lines of {name}"),
                on_progress=partial(self.on_progress, name),
            )
            reading = self._cache[key] = _Reading(dataset)
        return reading

    async def _twins(self, path: str, reading: _Reading) -> list[Example]:
        if reading.twins is None:
            reading.twins = await with_pauses(
                self._make_twins(reading.dataset.examples),
                partial(self.on_progress, f"{path} without system prompts"),
            )
        return reading.twins

    def _make_twins(self, examples: list[Example]) -> Steps[list[Example]]:
        twins = []
        for example in examples:
            twins.append(without_system_prompt(example, self._chat, max_length=self._max_length))
            yield len(twins), len(examples)
        return twins


def _make_items(
    examples: list[Example], twins: list[Example], settings: DatasetSettings
) -> Steps[list[Item]]:
    items = []
    for example, twin in zip(examples, twins, strict=True):
        items.append(_item(example, twin, settings))
        yield None
    return items


def _item(example: Example, twin: Example, settings: DatasetSettings) -> Item:
    rejected = example.rejected
    return Item(
        len(example.labels) - 1 + (len(rejected.labels) - 1 if rejected else 0),
        partial(_unit, example, settings.mask_min_value),
        settings.network_weight,
        None if twin is example else _item(twin, twin, settings),
        settings.caption_dropout_rate,
    )


def _unit(example: Example, prompt_weight: float) -> Unit:
    sides = [
        Sample.from_labels(side.input_ids, side.labels, prompt_weight=prompt_weight)
        for side in example.sequences
    ]
    return Pair(*sides) if example.rejected else sides[0]
