"""Exact, differentiable inference on acyclic hypergraphs.

>>> import semiring as sr
>>> graph = sr.Hypergraph.from_edges(heads=[0, 0, 1], tails=[[], [], [0, 0]])
>>> sr.count(graph), sr.marginals(graph, [0.0, 0.0, 0.0]).tolist()
(4, [1.0, 1.0, 1.0])
"""

# ruff: noqa: F401

from typing import TYPE_CHECKING

from semiring.lazy import export_lazily

# Modules load on first use, so that reading a file does not wait for JAX. List a name twice: here
# for type checkers and editors, and in _EXPORTS.
if TYPE_CHECKING:
    from semiring.bleu import Comparison, bleu_score, bleu_statistics, corpus_bleu, paired_bootstrap
    from semiring.core.derivations import Derivation, k_best, sample
    from semiring.core.features import (
        SparseFeatures,
        feature_covariance,
        feature_expectations,
        hessian_vector_product,
        log_partition_hessian,
    )
    from semiring.core.hypergraph import Hypergraph, stack, union
    from semiring.core.passes import count, inside, outside
    from semiring.core.pruning import Pruned, prune
    from semiring.core.quantities import (
        Best,
        covariance,
        cross_entropy,
        entropy,
        expectation,
        expected_product,
        kl_divergence,
        log_partition,
        marginals,
        max_marginals,
        risk,
        sample_counts,
        viterbi,
    )
    from semiring.core.semirings import (
        Boolean,
        Counting,
        Expectation,
        KBest,
        Log,
        Real,
        SecondOrderExpectation,
        Semiring,
        Viterbi,
    )
    from semiring.decoding.decoder import Decoder
    from semiring.decoding.reranking import RerankItem, rerank, train_reranker
    from semiring.decoding.tuning import TunedDecoder, tune_decoder
    from semiring.decoding.variational import (
        Divergence,
        corpus_divergence,
        ngram_divergence,
        ngram_model_scores,
    )
    from semiring.files import InputError
    from semiring.forests.drawing import Drawing, draw, draw_derivation
    from semiring.forests.examples import cat_on_the_mat
    from semiring.forests.forest import Edge, Forest, share_features
    from semiring.forests.linear_bleu import LinearBleu
    from semiring.forests.ngrams import Ngrams, Split, intersect, split_ngrams
    from semiring.forests.posteriors import (
        expected_counts,
        ngram_posteriors,
        one_pass_posteriors,
        string_log_probability,
    )
    from semiring.forests.targets import Targets
    from semiring.formats.dispatch import read_forests, write_forests
    from semiring.formats.references import read_references, write_references
    from semiring.formats.uai import read_uai
    from semiring.formats.weights import read_weights, write_weights
    from semiring.structures.grammar import GrammarChart
    from semiring.structures.sequences import Lattice, LinearChain, MonotoneAlignment, NBestList
    from semiring.structures.structure import Structure
    from semiring.structures.trees import DependencyTrees, SpanChart
    from semiring.training.batch import Batch
    from semiring.training.bigrams import add_weighted_bigrams, with_bigram_features
    from semiring.training.corpus import Corpus, Tuned
    from semiring.training.crf import crf, mean_log_loss
    from semiring.training.hull import ConvexHull, Envelope, upper_envelope
    from semiring.training.losses import with_bleu_losses, with_word_reward
    from semiring.training.mert import ErrorSurface, line_search, mert
    from semiring.training.metrics import BLEU, WORD_ERROR_RATE, Metric
    from semiring.training.nbest import train_on_n_best
    from semiring.training.online import mira, perceptron
    from semiring.training.optimizers import Minimizer, adam, lbfgs, newton
    from semiring.training.oracles import correct_derivations, least_loss, oracles
    from semiring.training.plots import plot_annealing, plot_line_search
    from semiring.training.risk import (
        Annealing,
        annealed_risk,
        choose_word_reward,
        mean_risk,
        minimum_risk,
    )

_EXPORTS = {
    "bleu": ["Comparison", "bleu_score", "bleu_statistics", "corpus_bleu", "paired_bootstrap"],
    "core.derivations": ["Derivation", "k_best", "sample"],
    "core.features": [
        "SparseFeatures",
        "feature_covariance",
        "feature_expectations",
        "hessian_vector_product",
        "log_partition_hessian",
    ],
    "core.hypergraph": ["Hypergraph", "stack", "union"],
    "core.passes": ["count", "inside", "outside"],
    "core.pruning": ["Pruned", "prune"],
    "core.quantities": [
        "Best",
        "covariance",
        "cross_entropy",
        "entropy",
        "expectation",
        "expected_product",
        "kl_divergence",
        "log_partition",
        "marginals",
        "max_marginals",
        "risk",
        "sample_counts",
        "viterbi",
    ],
    "core.semirings": [
        "Boolean",
        "Counting",
        "Expectation",
        "KBest",
        "Log",
        "Real",
        "SecondOrderExpectation",
        "Semiring",
        "Viterbi",
    ],
    "decoding.decoder": ["Decoder"],
    "decoding.reranking": ["RerankItem", "rerank", "train_reranker"],
    "decoding.tuning": ["TunedDecoder", "tune_decoder"],
    "decoding.variational": [
        "Divergence",
        "corpus_divergence",
        "ngram_divergence",
        "ngram_model_scores",
    ],
    "files": ["InputError"],
    "forests.drawing": ["Drawing", "draw", "draw_derivation"],
    "forests.examples": ["cat_on_the_mat"],
    "forests.forest": ["Edge", "Forest", "share_features"],
    "forests.linear_bleu": ["LinearBleu"],
    "forests.ngrams": ["Ngrams", "Split", "intersect", "split_ngrams"],
    "forests.posteriors": [
        "expected_counts",
        "ngram_posteriors",
        "one_pass_posteriors",
        "string_log_probability",
    ],
    "forests.targets": ["Targets"],
    "formats.dispatch": ["read_forests", "write_forests"],
    "formats.references": ["read_references", "write_references"],
    "formats.uai": ["read_uai"],
    "formats.weights": ["read_weights", "write_weights"],
    "structures.grammar": ["GrammarChart"],
    "structures.sequences": ["Lattice", "LinearChain", "MonotoneAlignment", "NBestList"],
    "structures.structure": ["Structure"],
    "structures.trees": ["DependencyTrees", "SpanChart"],
    "training.batch": ["Batch"],
    "training.bigrams": ["add_weighted_bigrams", "with_bigram_features"],
    "training.corpus": ["Corpus", "Tuned"],
    "training.crf": ["crf", "mean_log_loss"],
    "training.hull": ["Envelope", "ConvexHull", "upper_envelope"],
    "training.losses": ["with_bleu_losses", "with_word_reward"],
    "training.mert": ["ErrorSurface", "line_search", "mert"],
    "training.metrics": ["BLEU", "WORD_ERROR_RATE", "Metric"],
    "training.nbest": ["train_on_n_best"],
    "training.online": ["mira", "perceptron"],
    "training.optimizers": ["Minimizer", "adam", "lbfgs", "newton"],
    "training.oracles": ["correct_derivations", "least_loss", "oracles"],
    "training.plots": ["plot_annealing", "plot_line_search"],
    "training.risk": [
        "Annealing",
        "annealed_risk",
        "choose_word_reward",
        "mean_risk",
        "minimum_risk",
    ],
}
export_lazily(globals(), _EXPORTS)
