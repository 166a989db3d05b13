"""The sections of a job. Every setting has a default, and the words that a form shows for it."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from tunetab.formats.bounds import Amount, Count, Fraction, Positive, Share, Size, Strength, Text
from tunetab.formats.quantization.settings import Quantization
from tunetab.formats.settings import Label, Settings, about
from tunetab.text.columns import Columns

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_RANK = 16
DEFAULT_ALPHA = 32.0

Seed = Annotated[int, Meta(ge=0, lt=2**32)]
Precision = Literal["f32", "f16"]
Scheduler = Literal["constant", "linear", "cosine"]

FOR_IMAGES = "is for image models, and Tunetab trains text models"


def for_images(keys: str) -> dict[str, str]:
    return dict.fromkeys(keys.split(), FOR_IMAGES)


def _called(name: str, keys: str) -> dict[str, str]:
    return dict.fromkeys(keys.split(), f"is called {name} here")


class ModelSettings(Quantization, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = for_images("is_flux is_lumina2")

    name_or_path: Annotated[
        Label, about("Model", "A Hugging Face id, a local folder or a .gguf file.")
    ] = DEFAULT_MODEL


class DatasetSettings(Settings, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = for_images(
        "mask_path caption_ext shuffle_tokens cache_latents_to_disk resolution"
    )

    folder_path: Annotated[Label | None, about("Data", "A data file, or a folder of them.")] = None
    validation_path: Annotated[
        Label | None,
        about("Validation data", "A file or folder of held-out rows, read as the data is."),
    ] = None
    columns: Annotated[Columns, about("Columns", "Which column holds each part of a row.")] = (
        Columns()
    )
    default_caption: Annotated[
        str, about("System prompt", "The system prompt of rows that have none.")
    ] = ""
    caption_dropout_rate: Annotated[
        Share, about("System prompt dropout", "The chance that a row is seen without it.")
    ] = 0.0
    mask_min_value: Annotated[
        Share, about("Prompt loss weight", "That of an answer's token is 1. 0 trains answers only.")
    ] = 0.0
    is_reg: Annotated[
        bool, about("Replay data", "Mixed in against forgetting, and not counted in epochs.")
    ] = False
    network_weight: Annotated[
        Strength, about("Adapter strength", "The adapter's strength while it runs on this data.")
    ] = 1.0


class NetworkSettings(Settings, frozen=True, kw_only=True):
    """None takes the value from the adapter that the run starts from, or else the default."""

    refused_keys: ClassVar[Mapping[str, str]] = {
        **for_images("conv conv_alpha"),
        **_called("network.linear", "r rank"),
        **_called("network.modules", "target_modules"),
    }

    type: Annotated[Literal["lora"], about("Adapter type", "Always lora.")] = "lora"
    linear: Annotated[
        Size | None, about("Rank", f"How much the adapter can learn. Unset, {DEFAULT_RANK}.")
    ] = None
    linear_alpha: Annotated[
        Amount | None,
        about("Alpha", f"The adapter is scaled by alpha / rank. Unset, {DEFAULT_ALPHA:g}."),
    ] = None
    use_rslora: Annotated[
        bool | None, about("rsLoRA", "Scale by alpha / √rank instead. Unset, off.")
    ] = None
    dropout: Annotated[
        Fraction, about("Dropout", "The share of the adapter's inputs zeroed in training.")
    ] = 0.0
    layers: Annotated[
        Annotated[tuple[Count, ...], Meta(min_length=1)] | None,
        about("Layers", "The layers to adapt, numbered from 0. Unset, all."),
    ] = None
    modules: Annotated[
        Annotated[tuple[str, ...], Meta(min_length=1)] | None,
        about("Modules", "The linear modules to adapt, such as q_proj and v_proj. Unset, all."),
    ] = None
    pretrained_lora_path: Annotated[
        Label | None,
        about("Starting adapter", "A PEFT folder or a checkpoint, whose rank and targets stay."),
    ] = None


class OptimizerSettings(Settings, frozen=True, kw_only=True):
    weight_decay: Annotated[Amount, about("Weight decay", "AdamW's decoupled decay.")] = 0.0
    betas: Annotated[
        tuple[Fraction, Fraction], about("Betas", "How slowly AdamW's two moments forget.")
    ] = (0.9, 0.999)
    eps: Annotated[Positive, about("Epsilon", "Added to AdamW's denominator.")] = 1e-8


class AverageSettings(Settings, frozen=True, kw_only=True):
    use_ema: Annotated[
        bool, about("Average the weights", "Validate, sample and export a moving average (EMA).")
    ] = False
    ema_decay: Annotated[
        Fraction, about("EMA decay", "The share of the average that a step keeps, once warmed up.")
    ] = 0.99


class TrainSettings(Settings, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = for_images(
        "bypass_guidance_embedding train_unet train_text_encoder noise_scheduler"
    )

    steps: Annotated[
        Count | None, about("Steps", "Updates to make. Unset, as many as the epochs take.")
    ] = None
    epochs: Annotated[
        Amount | None,
        about("Epochs", "Passes over the data. Unset, 3; up to 8 for few rows, 1 for very many."),
    ] = None
    batch_size: Annotated[Size, about("Batch size", "Examples in a batch.")] = 4
    gradient_accumulation: Annotated[
        Size, about("Gradient accumulation", "Batches in an update.")
    ] = 1
    replay_ratio: Annotated[
        Amount, about("Replay ratio", "Examples of replay data added for each main example.")
    ] = 0.25
    lr: Annotated[
        Amount | None,
        about(
            "Learning rate", "The peak size of an update. Unset, the objective's own: 5e-4 for sft."
        ),
    ] = None
    lr_scheduler: Annotated[
        Scheduler, about("Schedule", "constant, or linear or cosine down towards 0.")
    ] = "linear"
    warmup_steps: Annotated[
        Count, about("Warm-up steps", "Updates over which the rate rises from 0.")
    ] = 0
    optimizer: Annotated[Literal["adamw"], about("Optimiser", "Always adamw.")] = "adamw"
    optimizer_params: Annotated[OptimizerSettings, about("AdamW", "The optimiser's settings.")] = (
        OptimizerSettings()
    )
    max_grad_norm: Annotated[
        Amount, about("Gradient clipping", "The gradient's largest norm. 0 turns clipping off.")
    ] = 1.0
    ema_config: Annotated[AverageSettings, about("EMA", "A moving average of the adapter.")] = (
        AverageSettings()
    )
    max_length: Annotated[
        int, Meta(ge=2), about("Max length", "Tokens in an example. Longer ones are cut or split.")
    ] = 2048
    validation_fraction: Annotated[
        Fraction, about("Held-out share", "The share of examples kept back to measure progress.")
    ] = 0.0
    validate_every: Annotated[
        Count | None,
        about("Validate every", "Steps. Unset, a tenth of the run; 0, at the start and end only."),
    ] = None
    early_stopping_patience: Annotated[
        Count,
        about(
            "Early stopping",
            "Stop after this many validations without progress, and keep the best. 0 is off.",
        ),
    ] = 0
    early_stopping_min_delta: Annotated[
        Amount, about("Least progress", "The fall in validation loss that counts as progress.")
    ] = 0.0
    shuffle: Annotated[
        bool, about("Shuffle", "A new order each epoch, rather than the files' order.")
    ] = True
    seed: Annotated[
        Seed, about("Seed", "Of the first weights, the order, dropout and the held-out rows.")
    ] = 0
    dtype: Annotated[
        Precision,
        about("Precision", "f16 rounds the operands of large products, on GPUs that offer it."),
    ] = "f32"
    gradient_checkpointing: Annotated[
        bool | None,
        about("Recompute", "Save memory by recomputing blocks. Unset, the memory plan decides."),
    ] = None
    memory_limit_gib: Annotated[
        Positive | None,
        about("GPU memory limit", "The most GiB that training takes, base weights included."),
    ] = None

    @property
    def update_size(self) -> int:
        """Main examples in an update."""
        return self.batch_size * self.gradient_accumulation

    @property
    def memory_limit(self) -> int | None:
        """In bytes."""
        return None if self.memory_limit_gib is None else int(self.memory_limit_gib * 2**30)


class SaveSettings(Settings, frozen=True, kw_only=True):
    dtype: Annotated[
        Literal["f32", "f16", "bf16"],
        about("Adapter precision", "Of the exported adapter. Checkpoints are always f32."),
    ] = "f32"
    save_every: Annotated[
        Count, about("Save every", "Steps between kept checkpoints. 0 saves only by time.")
    ] = 0
    max_step_saves_to_keep: Annotated[
        Count, about("Saves to keep", "How many of those stay. The best and the last always do.")
    ] = 4
    push_to_hub: Annotated[
        bool, about("Upload to the Hub", "Upload the finished adapter to Hugging Face.")
    ] = False
    hf_repo_id: Annotated[Label | None, about("Hub repository", "Where to, as owner/name.")] = None
    hf_private: Annotated[
        bool, about("Private repository", "Whether the upload is kept from the public.")
    ] = True


class SampleSettings(Settings, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = {
        **for_images("width height"),
        **_called("sample.sample_steps", "max_new_tokens max_tokens n_predict length"),
    }
    refused_values: ClassVar[Mapping[tuple[str, str], str]] = {
        ("sampler", name): f"that {FOR_IMAGES} (random or greedy)"
        for name in ("flowmatch", "ddpm", "ddim")
    }

    prompts: Annotated[
        tuple[Text, ...], about("Sample prompts", "Answered before training and along the way.")
    ] = ()
    held_out_prompts: Annotated[
        Count, about("Held-out prompts", "How many held-out rows are answered as well.")
    ] = 0
    sample_every: Annotated[
        Count | None,
        about("Sample every", "Steps. Unset, a quarter of the run; 0, at the start and end only."),
    ] = None
    sample_steps: Annotated[Size, about("Answer length", "The most tokens in an answer.")] = 96
    sampler: Annotated[
        Literal["greedy", "random"],
        about("Sampler", "greedy takes the likeliest token, as Chat does; random draws one."),
    ] = "greedy"
    seed: Annotated[Seed, about("Sample seed", "Of the draws, the same at every step.")] = 0
    walk_seed: Annotated[
        bool, about("A seed for each prompt", "Add the prompt's index to the seed.")
    ] = False
    neg: Annotated[str, about("Negative prompt", "What guidance steers away from.")] = ""
    guidance_scale: Annotated[
        Strength, about("Guidance scale", "Classifier-free guidance. 1 is off.")
    ] = 1.0
