"""The settings of a network."""

from dataclasses import dataclass

from lbow_jax.settings import Settings, setting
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
class ModelConfig(Settings):
    """The network. The defaults are the paper's for MSCOCO."""

    model: str = setting(
        "lbow_topk",
        "The architecture. cheating_bow is an upper bound: it is given a reference's words.",
    )
    width: int = setting(500, "Size of embeddings and LSTM states.", least=1, below=65_537)
    layers: int = setting(2, "LSTM layers in the encoder, and in the decoder.", least=1, below=65)
    neighbours: int = setting(3, "Neighbour heads for each source word.", least=1, below=65)
    neighbour_width: int = setting(500, "Hidden size of a neighbour head.", least=1, below=65_537)
    output_width: int = setting(
        0, "Size of a projection before the output layer; 0 for none.", below=65_537
    )
    tie_embeddings: bool = setting(
        False, "Score output words and neighbours with the leading columns of the embeddings."
    )
    bag_size: int = setting(12, "Words in the planned bag.", least=1, below=1025)
    bag_embedding: bool = setting(False, "lbow: add the bag's mean to each input of the decoder.")
    copy_from_bag: bool = setting(False, "lbow: let the decoder copy the bag's words.")
    copy_from_source: bool = setting(
        False, "Let the decoder copy source words, those outside the vocabulary among them."
    )
    max_length: int = setting(
        16, "Positions in a sentence: its words, and one marker.", least=2, below=1025
    )
    dropout: float = setting(0.6, "Share of LSTM outputs dropped in training.", below=1)
    init_scale: float = setting(0.05, "Standard deviation of the initial matrices.")
    embedding_init_scale: float = setting(0.05, "Standard deviation of the initial embeddings.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model not in MODELS:
            raise InputError(f"model must be one of {', '.join(MODELS)}, not {self.model!r}")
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
