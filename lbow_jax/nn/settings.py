"""The settings of a network."""

import enum
from dataclasses import dataclass

from lbow_jax.settings import Settings, setting
from semiring.files import InputError

# What a pretrained model decides.
BACKBONE_SETTINGS = (
    *("width", "layers", "decoder_layers", "heads", "head_width", "feed_forward_width"),
    *("activation", "position_buckets", "max_distance", "norm_epsilon"),
    *("tie_embeddings", "scale_outputs"),
)


class Activation(enum.StrEnum):
    """Of a Transformer's feed-forward blocks."""

    RELU = "relu"
    GATED_GELU = "gated-gelu"


@dataclass(frozen=True)
class ModelConfig(Settings):
    """The network. The defaults are the paper's for MSCOCO."""

    model: str = setting(
        "lbow_topk",
        "lbow_topk, lbow_gumbel, lbow_transformer, seq2seq, seq2seq_attn, transformer, vae, "
        "bow_hard, cheating_bow (an upper bound), or one that a --plugin registers.",
    )
    width: int = setting(500, "Size of embeddings and states.", least=1, below=65_537)
    layers: int = setting(2, "Layers in the encoder, and in the decoder.", least=1, below=65)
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
    bag_edits: bool = setting(False, "lbow: learn to heed words that are added or removed.")
    copy_from_source: bool = setting(
        False, "Let the decoder copy source words, those outside the vocabulary among them."
    )
    max_length: int = setting(
        16,
        "Positions in a sentence: its words, and one marker. 0 takes it from the data.",
        below=1025,
    )
    dropout: float = setting(0.6, "Share of the layers' outputs dropped in training.", below=1)
    init_scale: float = setting(0.05, "Standard deviation of the initial matrices.")
    embedding_init_scale: float = setting(0.05, "Standard deviation of the initial embeddings.")
    heads: int = setting(4, "Transformer: attention heads.", least=1, below=257)
    head_width: int = setting(0, "Transformer: size of a head; 0 for width / heads.", below=4097)
    feed_forward_width: int = setting(0, "Transformer: 0 for 4 × width.", below=262_145)
    activation: Activation = setting("relu", "Transformer: of the feed-forward blocks.")
    decoder_layers: int = setting(0, "Transformer: 0 for as many as in the encoder.", below=65)
    position_buckets: int = setting(32, "Transformer: kinds of distance.", least=4, below=1025)
    max_distance: int = setting(128, "Transformer: distances past this are alike.", least=3)
    norm_epsilon: float = setting(1e-6, "Transformer: added to a norm's mean square.", least=1e-30)
    backbone: str = setting("", "A pretrained T5 to start from: a hub id or a folder.")
    prefix: str = setting("", "With a backbone: what it reads ahead of each sentence.")
    scale_outputs: bool = setting(False, "With a backbone: divide outputs by √width, as T5 does.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_length == 1:
            raise InputError("max_length must be at least 2, or 0 to take it from the data")
        if self.prefix and not self.backbone:
            raise InputError("prefix needs a backbone")
        if self.backbone and (self.copy_from_source or self.copy_from_bag or self.output_width):
            raise InputError(
                "a backbone has its own output layer, without pointers or output_width"
            )
        if self.max_distance <= self.position_buckets // 2:
            raise InputError("max_distance must be over half of position_buckets")
        if (
            not self.backbone
            and self.tie_embeddings
            and max(self.neighbour_width, self.output_width) > self.width
        ):
            raise InputError(
                "with tie_embeddings, neighbour_width and output_width cannot exceed width"
            )

    @property
    def each_head(self) -> int:
        return self.head_width or max(1, self.width // self.heads)
