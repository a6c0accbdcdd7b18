"""A decoding rule and its settings, which can be tuned, saved and applied to many forests."""

import dataclasses
import functools
import itertools
import json
import logging
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from semiring.core.best_edges import has_derivation, host_scores
from semiring.decoding import searches
from semiring.decoding.batches import Scored, map_forests
from semiring.decoding.searches import ORDER_TERMS, Search
from semiring.files import InputError, PathLike, parse_json, read_lines, write_atomically
from semiring.forests.forest import Forest
from semiring.forests.linear_bleu import LinearBleu

_VERSION = 1
_MAX_COUNT = 2**31 - 1
_MAX_SCORE = 1e290
_MAX_LINES, _MAX_LINE_LENGTH = 1000, 2**16  # Of a settings file.
_LIST_TERMS = ("gain", "words", "viterbi")
_SPLIT_TERMS = ("words", *ORDER_TERMS, "viterbi")
_LINEAR_BLEU = dict(zip(_SPLIT_TERMS, [*LinearBleu().thetas.tolist(), 0.0], strict=True))
_INTERPOLATED = dict(zip(_SPLIT_TERMS, [0.0, 0.0, 0.25, 0.25, 0.5, 1.0], strict=True))
# Each method's terms, its default weights for them, and its default k.
_METHODS: dict[str, tuple[tuple[str, ...], dict[str, float], int]] = {
    "viterbi": (("viterbi",), {"viterbi": 1.0}, 1),
    "crunching": (_LIST_TERMS, {"gain": 1.0}, 1000),
    "mbr": (_LIST_TERMS, {"gain": 1.0, "words": 0.0}, 100),
    "crunching_mbr": (_LIST_TERMS, {"gain": 1.0, "words": 0.0}, 1000),
    "lattice_mbr": (_SPLIT_TERMS, _LINEAR_BLEU, 1),
    "consensus": (_LIST_TERMS, {"gain": 1.0, "words": 0.0}, 100),
    "variational": (_SPLIT_TERMS, _INTERPOLATED, 1),
}
METHODS = tuple(_METHODS)
_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Decoder:
    """Chooses the string that maximises a weighted sum of terms.

    | `method` | Searches | Its own terms |
    |---|---|---|
    | `viterbi` | the best derivation | |
    | `crunching` | `k` derivations | `gain`: probability, summed by string |
    | `mbr` | `k` strings | `gain`: expected sentence BLEU within the list |
    | `crunching_mbr` | `k` derivations | `gain`: the same, under summed probabilities |
    | `consensus` | `k` strings | `gain`: BLEU against the forest's expected counts |
    | `lattice_mbr` | the forest | `1gram` to `4gram`: the sum of its n-grams' posteriors |
    | `variational` | the forest | `1gram` to `4gram`: log q_n |

    The other terms are `words`, the length, and `viterbi`, the scaled score of the string's best
    derivation. A forest with no derivation gives no words, and a warning.

    Attributes:
      method: one of the above.
      scale: multiplies the scores before they become probabilities.
      interpolation: the weight of each term; by default the method's own. Tuning moves the weights
        that are listed here, so `{"2gram": 1}` stays a bigram model alone.
      k: the length of the list; 0 for the method's default.
      max_edges: the budget of the methods that split the forest.

    >>> from semiring.forests.examples import cat_on_the_mat
    >>> Decoder("variational", interpolation={"1gram": 1}).decode(cat_on_the_mat())
    ['the', 'mat', 'a', 'cat']
    """

    method: str = "viterbi"
    scale: float = 1.0
    interpolation: Mapping[str, float] = dataclasses.field(default_factory=dict)
    k: int = 0
    max_edges: int = 20_000

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"unknown method {self.method!r}; choose from {', '.join(METHODS)}")
        terms, weights, k = _METHODS[self.method]
        if not _is_finite(self.scale) or self.scale <= 0:
            raise InputError(f"scale must be a finite number above 0, not {self.scale!r}")
        for name, value, least in (("k", self.k, 0), ("max_edges", self.max_edges, 1)):
            if not _is_whole(value) or not least <= value <= _MAX_COUNT:
                raise InputError(
                    f"{name} must be a whole number from {least} to {_MAX_COUNT:,}, not {value!r}"
                )
        if not isinstance(self.interpolation, Mapping):
            raise InputError(f"interpolation must map terms to weights, as in {weights}")
        for term, weight in self.interpolation.items():
            if term not in terms:
                raise InputError(f"{self.method} has no term {term!r}; it has {', '.join(terms)}")
            if not _is_finite(weight):
                raise InputError(f"the weight of {term!r} must be a finite number, not {weight!r}")
        weights = {term: float(weight) for term, weight in (self.interpolation or weights).items()}
        if weights.get("viterbi", 0) < 0:
            raise InputError("the weight of 'viterbi' must be 0 or more")
        if not any(weights.values()):
            raise InputError("at least one term needs a weight other than 0")
        sizes = {"k": int(self.k or k), "max_edges": int(self.max_edges)}
        vars(self).update(sizes, scale=float(self.scale), interpolation=weights)

    def decode(self, forest: Forest, scores: Any = None) -> list[str]:
        """The chosen words. `scores` has one entry for each edge; by default, `forest.scores()`."""
        (words,) = self.decode_all([(forest, forest.scores() if scores is None else scores)])
        return words

    def rank(self, forest: Forest, scores: Any = None, *, k: int) -> list[list[str]]:
        """The chosen words, and then the next best of up to `k` distinct strings in all."""
        search = self.search(forest, forest.scores() if scores is None else scores)
        totals = _totals(self, search)
        strings = [search.answer(totals, self.scale), *(search.best(totals, k)[0] if k > 1 else ())]
        return list(map(list, dict.fromkeys(strings)))[:k]

    def decode_all(
        self, forests: Iterable[Scored], *, jobs: int = 1, progress: bool = False
    ) -> Iterator[list[str]]:
        """Streams the chosen words of each (forest, scores) pair, in order, from `jobs` processes.

        A forest alone has its own scores. One warning at the end says how many forests were pruned
        to meet `max_edges`.
        """
        work = functools.partial(_answer, self)
        return map_forests(work, forests, jobs=jobs, label=self.method if progress else None)

    def search(self, forest: Forest, scores: Any) -> Search:
        """The part of decoding that depends on neither the scale nor the weights."""
        scores = host_scores(forest.graph, scores)
        if scores.max(initial=0) > _MAX_SCORE:
            raise InputError(
                f"{forest!r} has a score of {scores.max():g}, which sums would overflow"
            )
        if not has_derivation(forest.graph, scores):
            _logger.warning("%r has no derivation, so its output is empty", forest)
            return searches.NothingToChoose()
        orders = [n for n, term in enumerate(ORDER_TERMS, 1) if term in self.interpolation]
        match self.method:
            case "viterbi":
                return searches.crunching(forest, scores, 1)
            case "crunching" | "crunching_mbr":
                return searches.crunching(forest, scores, self.k, mbr=self.method != "crunching")
            case "mbr":
                return searches.n_best_mbr(forest, scores, self.k)
            case "consensus":
                return searches.consensus(forest, scores, self.k, self.max_edges)
            case "lattice_mbr":
                return searches.PosteriorSearch(forest, scores, len(ORDER_TERMS), self.max_edges)
        return searches.VariationalSearch(forest, scores, max(orders, default=1), self.max_edges)

    def to_dict(self) -> dict[str, Any]:
        """The settings as plain data, with the version of their format."""
        return {"version": _VERSION, **dataclasses.asdict(self)}

    @classmethod
    def from_dict(cls, data: Any) -> "Decoder":
        """The inverse of `to_dict`."""
        if not isinstance(data, Mapping) or not {"version", "method"} <= set(data):
            raise InputError("a decoder's settings are an object with a version and a method")
        version = data["version"]
        if not _is_whole(version) or version < 1:
            raise InputError(
                f"version must be a whole number such as {_VERSION}, without quotation marks, "
                f"not {version!r}"
            )
        if version > _VERSION:
            raise InputError(
                f"these settings have version {version}, but this release of lbow-jax reads "
                f"version {_VERSION}; upgrade it"
            )
        settings = {name: value for name, value in data.items() if name != "version"}
        known = [field.name for field in dataclasses.fields(cls)]
        for name in settings.keys() - known:
            raise InputError(f"unknown setting {name!r}; a decoder has {', '.join(known)}")
        return cls(**settings)

    def save(self, path: PathLike) -> None:
        """Writes the settings as JSON."""
        with write_atomically(path) as stream:
            stream.write(json.dumps(self.to_dict(), indent=2).encode() + b"\n")

    @classmethod
    def load(cls, path: PathLike) -> "Decoder":
        """Reads what `save` wrote."""
        reader = read_lines(path, max_length=_MAX_LINE_LENGTH)
        lines = list(itertools.islice(reader, _MAX_LINES + 1))
        try:
            if len(lines) > _MAX_LINES:
                raise InputError(f"a decoder's settings have a limit of {_MAX_LINES:,} lines")
            return cls.from_dict(parse_json("\n".join(lines)))
        except json.JSONDecodeError as error:
            where = f"{path}, line {error.lineno}"
            raise InputError(f"{where}: a decoder's settings are JSON ({error.msg})") from None
        except ValueError as error:
            raise InputError(f"{path}: {error}") from None


def _totals(decoder: Decoder, search: Search) -> np.ndarray:
    weights = decoder.interpolation
    return search.matrix(decoder.scale, list(weights)) @ np.array(list(weights.values()))


def _answer(decoder: Decoder, forest: Forest, scores: Any) -> tuple[list[str], bool]:
    search = decoder.search(forest, scores)
    return list(search.answer(_totals(decoder, search), decoder.scale)), search.pruned


def _is_finite(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    try:
        return is_number and math.isfinite(value)
    except OverflowError:  # An integer of hundreds of digits.
        return False


def _is_whole(value: Any) -> bool:
    """JSON does not tell 100 from 100.0, and some of its writers give the latter."""
    return _is_finite(value) and value == int(value)
