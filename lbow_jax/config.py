"""Every setting, with its help text and bounds, and the presets. The commands' flags mirror it."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from semiring.files import InputError


@dataclass(frozen=True)
class Architecture:
    """The parts that a model name stands for.

    Attributes:
        attends: The decoder attends to the source.
        gaussian: The decoder starts from a sampled Gaussian latent.
        plans: A planner predicts a bag.
        samples_bag: The bag is drawn, instead of being the top words.
        blind: The decoder sees a bag and no source, and trains on each target's own words.
    """

    attends: bool = False
    gaussian: bool = False
    plans: bool = False
    samples_bag: bool = False
    blind: bool = False

    @property
    def latent_bag(self) -> bool:
        """Whether the decoder's gradient trains the planner."""
        return self.plans and not self.blind

    @property
    def has_latent(self) -> bool:
        """Whether another draw gives the decoder another input."""
        return self.plans or self.gaussian

    @property
    def needs_bag(self) -> bool:
        """Whether the bag must be given. Scores then use a reference's, so they bound others'."""
        return self.blind and not self.plans


MODELS = {
    "seq2seq": Architecture(),
    "seq2seq_attn": Architecture(attends=True),
    "vae": Architecture(gaussian=True),
    "bow_hard": Architecture(plans=True, blind=True),
    "lbow_topk": Architecture(attends=True, plans=True),
    "lbow_gumbel": Architecture(attends=True, plans=True, samples_bag=True),
    "cheating_bow": Architecture(blind=True),
}


def title(model: str) -> str:
    """A model's name as people should see it.

    >>> title("cheating_bow")
    'cheating_bow (upper bound)'
    """
    return f"{model} (upper bound)" if MODELS[model].needs_bag else model


@dataclass(frozen=True)
class DatasetSettings:
    """The paper's settings for a data set. `max_length` is also the paper protocol's limit."""

    max_length: int
    bag_size: int
    target_bag_size: int
    pairs_per_batch: int


_CAPTIONS = DatasetSettings(max_length=16, bag_size=12, target_bag_size=25, pairs_per_batch=500)
_QUESTIONS = DatasetSettings(max_length=20, bag_size=11, target_bag_size=11, pairs_per_batch=200)
DATASETS = {"demo": _CAPTIONS, "mscoco": _CAPTIONS, "quora": _QUESTIONS, "custom": _QUESTIONS}


def _setting(
    default: Any,
    description: str,
    *,
    least: float = 0,
    below: float = math.inf,
    choices: Collection[str] = (),
) -> Any:
    metadata = {"help": description, "least": least, "below": below, "choices": tuple(choices)}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """A group of settings that checks its own bounds."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, rule = getattr(self, field.name), field.metadata
            if rule["choices"] and value not in rule["choices"]:
                wanted = f"one of {', '.join(rule['choices'])}"
            elif field.type is int and not hasattr(value, "__index__"):
                wanted = "a whole number"
            elif field.type in (int, float) and not rule["least"] <= value < rule["below"]:
                limit = "finite" if math.isinf(rule["below"]) else f"below {rule['below']}"
                wanted = f"at least {rule['least']} and {limit}"
            else:
                continue
            raise InputError(f"{field.name} must be {wanted}, not {value!r}")


@dataclass(frozen=True)
class DataConfig(Settings):
    """Which paraphrases to read, and how to split them."""

    dataset: str = _setting("demo", "The data set.", choices=DATASETS)
    data_dir: str = _setting(
        "", "Folder that holds mscoco/ and quora/. Default: $LBOW_DATA_DIR, else the user's cache."
    )
    train_file: str = _setting("", "custom: a group of paraphrases a row (TSV, CSV, JSON Lines).")
    dev_file: str = _setting("", "custom: development groups. Default: held out of train_file.")
    test_file: str = _setting("", "custom: test groups. Default: held out of train_file.")
    encoding: str = _setting("utf-8", "Encoding of files without a byte-order mark.")
    split: str = _setting(
        "clusters",
        "quora: keep each cluster of duplicates on one side, or draw by pair as the paper did.",
        choices=("clusters", "pairs"),
    )
    split_seed: int = _setting(0, "Seed of the train, development and test split.")


@dataclass(frozen=True)
class ModelConfig(Settings):
    """The network. The defaults are the paper's for MSCOCO."""

    model: str = _setting(
        "lbow_topk",
        "The architecture. cheating_bow is an upper bound: it is given a reference's words.",
        choices=MODELS,
    )
    width: int = _setting(500, "Size of embeddings and LSTM states.", least=1)
    layers: int = _setting(2, "LSTM layers in the encoder, and in the decoder.", least=1)
    neighbours: int = _setting(3, "Neighbour heads for each source word.", least=1)
    neighbour_width: int = _setting(500, "Hidden size of a neighbour head.", least=1)
    output_width: int = _setting(0, "Size of a projection before the output layer; 0 for none.")
    tie_embeddings: bool = _setting(
        False, "Score output words and neighbours with the leading columns of the embeddings."
    )
    bag_size: int = _setting(12, "Words in the planned bag.", least=1)
    bag_embedding: bool = _setting(False, "lbow: add the bag's mean to each input of the decoder.")
    copy_from_bag: bool = _setting(False, "lbow: let the decoder copy the bag's words.")
    copy_from_source: bool = _setting(
        False, "Let the decoder copy source words, those outside the vocabulary among them."
    )
    max_length: int = _setting(16, "Positions in a sentence: its words, and one marker.", least=2)
    dropout: float = _setting(0.6, "Share of LSTM outputs dropped in training.", below=1)
    init_scale: float = _setting(0.05, "Standard deviation of the initial matrices.")
    embedding_init_scale: float = _setting(0.05, "Standard deviation of the initial embeddings.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tie_embeddings and max(self.neighbour_width, self.output_width) > self.width:
            raise InputError(
                "with tie_embeddings, neighbour_width and output_width cannot exceed width"
            )
        if (self.bag_embedding or self.copy_from_bag) and not self.architecture.latent_bag:
            raise InputError(
                f"bag_embedding and copy_from_bag need lbow_topk or lbow_gumbel, not {self.model}"
            )
        if self.copy_from_source and not self.architecture.attends:
            raise InputError(f"copy_from_source needs a model that attends, not {self.model}")

    @property
    def architecture(self) -> Architecture:
        return MODELS[self.model]


@dataclass(frozen=True)
class TrainConfig(Settings):
    """What decides the weights. The defaults are the paper's for MSCOCO."""

    objective: str = _setting(
        "likelihood",
        "What to optimise. risk fine-tunes the model of init_from.",
        choices=("likelihood", "risk"),
    )
    init_from: str = _setting("", "A model to start from, with its settings as the defaults.")
    seed: int = _setting(0, "Seed of the weights, the data order and the noise.", below=2**31)
    batch_size: int = _setting(500, "Source sentences in a step.", least=1)
    targets_per_source: int = _setting(1, "Targets that share one encoded source.", least=1)
    consensus: float = _setting(
        0.0,
        "Draw a target in proportion to exp(this × the share of its words and word pairs that the "
        "rest of its group also has). 0 draws evenly.",
        below=500,
    )
    consensus_after: int = _setting(0, "Steps of even draws before consensus applies.")
    min_count: int = _setting(5, "Training count that puts a word in the vocabulary.", least=1)
    max_vocabulary: int = _setting(50_000, "Most words in the vocabulary.", least=1)
    function_words: str = _setting("", "File of words kept out of bags. Default: an English list.")
    target_bag_size: int = _setting(25, "Most words in a target bag.", least=1)
    bag_loss_weight: float = _setting(1.0, "Weight of the planner's loss.")
    beta: float = _setting(1e-4, "vae: weight of the KL divergence from the prior.")
    frequency_bias: bool = _setting(False, "Start each word's bias at its log frequency, not at 0.")
    learning_rate: float = _setting(8e-4, "Adam's rate.")
    adam_beta1: float = _setting(0.9, "Decay of Adam's first moment.", below=1)
    adam_beta2: float = _setting(0.999, "Decay of Adam's second moment.", below=1)
    adam_epsilon: float = _setting(1e-8, "Adam's epsilon.", least=1e-30)
    warmup_steps: int = _setting(0, "Steps over which the rate rises from zero.")
    clip_norm: float = _setting(0.0, "Largest gradient norm; 0 for no clipping.")
    average_decay: float = _setting(
        0.0, "Decay of the moving average of weights that is scored and saved; 0 for none.", below=1
    )
    evaluate_every: int = _setting(0, "Steps between development scores; 0 for each epoch.")
    select_by: str = _setting(
        "bleu2",
        "Development score, under the paper's protocol, that picks the saved weights.",
        choices=("bleu1", "bleu2", "bleu3", "bleu4", "ibleu"),
    )


@dataclass(frozen=True)
class RunConfig(Settings):
    """What may change when a run is resumed."""

    max_steps: int = _setting(
        0, "Steps to train; 0 for no limit. Given alone, it lifts max_epochs."
    )
    max_epochs: int = _setting(20, "Passes over the sources; 0 for no limit.")
    checkpoint_every: int = _setting(500, "Steps between checkpoints.", least=1)
    precision: str = _setting(
        "auto",
        "Type of the matrix products' inputs. auto: bfloat16 on accelerators, float32 on CPU.",
        choices=("auto", "float32", "bfloat16"),
    )


CONSENSUS = ("mbr", "variational")
NOVELTIES = (0.0, 0.1, 0.2, 0.4)  # What tuning tries by default.


@dataclass(frozen=True, kw_only=True)
class LatticeSettings(Settings):
    """How a source's lattice is made, in decoding and in risk training."""

    bags: int = _setting(4, "Lattices: latents to search under.", least=1, below=257)
    outputs_per_bag: int = _setting(4, "Lattices: outputs under each latent.", least=1, below=257)
    lattice_search: str = _setting("beam", "Lattices: the search.", choices=("sample", "beam"))
    lattice_temperature: float = _setting(0.6, "Lattices: divides sampled logits.", least=0.01)
    sharpness: float = _setting(
        1.0, "Lattices: an output weighs its probability to this power. Use 0 with samples."
    )
    history: int = _setting(
        2, "Lattices: merge states that end in the same this many words; 0 shares prefixes alone."
    )
    novelty: float = _setting(0.0, "Penalty for each of the source's 1- to 4-grams in an output.")

    def feeding(self) -> "SearchConfig":
        """The search that fills the lattice."""
        return SearchConfig(
            self.lattice_search, temperature=self.lattice_temperature, rare_word_reward=0.0
        )


@dataclass(frozen=True)
class SearchConfig(LatticeSettings):
    """How to search for an output."""

    decoder: str = _setting(
        "greedy",
        "The search. mbr and variational choose from a lattice of outputs under several bags.",
        choices=("greedy", "sample", "beam", *CONSENSUS),
    )
    beam_size: int = _setting(5, "Hypotheses that beam search keeps.", least=1, below=257)
    length_penalty: float = _setting(1.0, "Beam search ranks by log p / length ** this.")
    temperature: float = _setting(1.0, "Divides the logits when sampling.", least=0.01)
    seed: int = _setting(0, "Seed of sampled bags and words.", below=2**31)
    rare_word_reward: float = _setting(
        3.0, "With copy_from_source: reward for each unknown source word that an output keeps."
    )

    @property
    def width(self) -> int:
        """How many outputs the search keeps in order to find one."""
        return self.beam_size if self.decoder == "beam" else 1

    def feeding(self) -> "SearchConfig":
        return dataclasses.replace(
            self, decoder=self.lattice_search, temperature=self.lattice_temperature
        )

    def summary(self) -> str:
        """The decoder, and the settings that are not at their defaults."""
        usual = vars(SearchConfig(self.decoder))
        changed = (f"{name}={value}" for name, value in vars(self).items() if value != usual[name])
        return " ".join([self.decoder, *changed])


def _lattice_setting(name: str, default: Any) -> Any:
    metadata = LatticeSettings.__dataclass_fields__[name].metadata
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class RiskConfig(LatticeSettings):
    """What decides the weights when the objective is risk. Its lattices are a few samples."""

    bags: int = _lattice_setting("bags", 2)
    lattice_search: str = _lattice_setting("lattice_search", "sample")
    sharpness: float = _lattice_setting("sharpness", 0.0)
    history: int = _lattice_setting("history", 0)
    word_reward: float = _setting(0.0, "risk: added to linear BLEU's -1 a word.", least=-10)
    entropy_weight: float = _setting(0.1, "risk: reward for the lattice's entropy, at first.")
    entropy_steps: int = _setting(300, "risk: steps over which that falls to 0.", least=1)
    likelihood_weight: float = _setting(1.0, "risk: weight of the likelihood's losses.")


@dataclass(frozen=True)
class Config:
    """A whole training run."""

    preset: str
    data: DataConfig
    model: ModelConfig
    train: TrainConfig
    run: RunConfig
    risk: RiskConfig = RiskConfig()

    def __post_init__(self) -> None:
        if self.train.objective != "risk":
            return
        if not self.train.init_from:
            raise InputError("--objective=risk fine-tunes a model: name it with --init_from")
        if self.model.architecture.needs_bag:
            raise InputError(f"{title(self.model.model)} cannot be trained on risk")


SECTIONS: dict[str, type[Settings]] = {
    "data": DataConfig,
    "model": ModelConfig,
    "train": TrainConfig,
    "run": RunConfig,
    "risk": RiskConfig,
}

_FOR_A_CPU = {
    "layers": 1,
    "neighbour_width": 32,
    "tie_embeddings": True,
    "frequency_bias": True,
    "embedding_init_scale": 0.3,
    "dropout": 0.1,
    "targets_per_source": 2,
    "learning_rate": 5e-3,
    "adam_beta2": 0.98,
    "clip_norm": 1.0,
    "evaluate_every": 500,
    "select_by": "bleu4",
    "max_epochs": 100,
}
PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        **_FOR_A_CPU,
        "width": 96,
        "batch_size": 32,
        "warmup_steps": 30,
        "average_decay": 0.98,
        "max_steps": 1000,
    },
    "small": {
        **_FOR_A_CPU,
        "width": 192,
        "output_width": 96,
        "batch_size": 64,
        "consensus": 10.0,
        "consensus_after": 4000,
        "warmup_steps": 100,
        "average_decay": 0.998,
        "max_steps": 5000,
    },
    "paper": {},
}
_FINE_TUNING_ON_RISK = {
    "batch_size": 32,
    "targets_per_source": 4,
    "consensus": 0.0,
    "learning_rate": 1e-3,
    "warmup_steps": 20,
    "clip_norm": 1.0,
    "evaluate_every": 100,
    "checkpoint_every": 100,
    "select_by": "ibleu",
    "max_steps": 600,
    "max_epochs": 0,
}
_PAPER_BLIND = {"dropout": 0.3, "learning_rate": 1e-3}


def make_config(preset: str, overrides: Mapping[str, Any], origin: Config | None = None) -> Config:
    """Lays the preset over the data set's settings, and `overrides` over both.

    `origin` is the configuration of the model in `init_from`, whose settings replace the preset's.

    >>> make_config("paper", {"dataset": "quora", "dropout": 0.3}).model.bag_size
    11
    """
    if preset not in PRESETS:
        raise InputError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    dataset = DATASETS[DataConfig(dataset=overrides.get("dataset", DataConfig.dataset)).dataset]
    values = dataclasses.asdict(dataset)
    values["batch_size"] = values.pop("pairs_per_batch")
    values |= PRESETS[preset]
    model = ModelConfig(overrides.get("model", ModelConfig.model))
    if preset == "paper" and model.architecture.blind:
        values |= _PAPER_BLIND
    if origin is not None:
        same_data = overrides.get("dataset", origin.data.dataset) == origin.data.dataset
        values |= (vars(origin.data) if same_data else {}) | vars(origin.model) | vars(origin.train)
        values |= {"objective": TrainConfig.objective}
    if overrides.get("objective") == "risk":
        values |= _FINE_TUNING_ON_RISK
    elif unused := [name for name in vars(RiskConfig()) if name in overrides]:
        raise InputError(f"{unused[0]} applies in training only with --objective=risk")
    if overrides.keys() & {"max_steps", "max_epochs"}:
        values |= {"max_steps": 0, "max_epochs": 0}
    values |= overrides
    sections: dict[str, Any] = {}
    for name, section in SECTIONS.items():
        own = [field.name for field in dataclasses.fields(section) if field.name in values]
        sections[name] = section(**{key: values.pop(key) for key in own})
    if values:
        raise InputError(f"unknown settings: {', '.join(values)}")
    if not (sections["run"].max_steps or sections["run"].max_epochs):
        raise InputError("training needs a limit: set max_steps or max_epochs above 0")
    return Config(preset, **sections)


def config_from_dict(stored: Mapping[str, Any]) -> Config:
    """Undoes `dataclasses.asdict`. Settings that were added since take their defaults."""
    stored = {"risk": {}, **stored}
    sections: dict[str, Any] = {name: kind(**stored[name]) for name, kind in SECTIONS.items()}
    return Config(stored["preset"], **sections)
