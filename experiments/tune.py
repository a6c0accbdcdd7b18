"""Tunes the weights of forests, lattices or n-best lists, or of a translator, against references.

    python -m experiments.tune --forests=dev.forests --references=dev.tsv \\
        --weights=initial.weights --method=annealed_risk --output=tuned.weights
    python -m experiments.tune --model_dir=system --input=dev.zh --references=dev.tsv

With --model_dir, or --grammar, it decodes --input and trains in turn until BLEU settles. Unless
there is an --output, the best weights replace the folder's, which are kept as weights.previous.

A line of --references has one sentence's references, separated by tabs and tokenised like the
forests. A weights file has `name value` lines. The scores before and after go to standard output.
"""

import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from experiments.support import cli, runtime, translator_flags
from experiments.support.training_methods import METHODS, Training
from semiring.files import InputError, read_lines

if TYPE_CHECKING:
    from semiring.forests.forest import Forest
    from semiring.training.corpus import Corpus, Tuned

_logger = logging.getLogger(__name__)

FLAGS = flags.FlagValues()
_string = functools.partial(flags.DEFINE_string, flag_values=FLAGS)
_integer = functools.partial(flags.DEFINE_integer, flag_values=FLAGS)
_float = functools.partial(flags.DEFINE_float, flag_values=FLAGS)
_string("forests", None, "Forests, lattices or n-best lists, in any format.")
_string("format", None, "The format of --forests, where its content leaves a doubt.")
_string("references", None, "One line for each forest, or for each line of --input.")
_string("loss_feature", None, "Instead of references: the feature that holds each edge's loss.")
_string(
    "weights", None, "Where to start. Default: the scales in --forests, or --model_dir's weights."
)
_string("output", None, "Where to write the tuned weights. Default: in --model_dir.")
flags.DEFINE_enum("method", "risk", list(METHODS), "The training criterion.", FLAGS)
flags.DEFINE_bool("allow_unknown", False, "Copy weights of features that no forest has.", FLAGS)
flags.DEFINE_bool("bigrams", False, "Add a feature for each target bigram.", FLAGS)
_integer("n_best", None, "Train on lists of this many strings, drawn in 3 rounds.", lower_bound=1)
_integer("max_edges", 200_000, "Prune a forest that splits into more edges.", lower_bound=1)
_float("precision", None, "Linear BLEU's unigram precision. Default: estimated.")
_float("ratio", None, "Linear BLEU's ratio between orders. Default: estimated.")
_float("word_reward", None, "Taken off the loss for each word. Default: chosen by BLEU.")
_float("l2", 1.0, "risk, annealed_risk, crf: the pull towards --weights.", lower_bound=0)
flags.DEFINE_enum("optimizer", "lbfgs", ["lbfgs", "adam", "newton"], "As for --l2.", FLAGS)
_integer("max_steps", None, "Of the optimiser. Default: 100, or 300 for adam.", lower_bound=0)
_float("learning_rate", None, "Of adam (0.1) or the perceptron (0.01); mira's largest step (0.01).")
_float("temperature", 4.0, "annealed_risk: the first temperature.", lower_bound=0.01)
_float("cooling", 0.5, "annealed_risk: the ratio of each temperature to the last.")
_integer("epochs", 10, "perceptron, mira: passes over the forests.", lower_bound=1)
_integer("restarts", 2, "mert: further climbs from random points.", lower_bound=0)
flags.DEFINE_list("fixed", [], "mert: features whose weights must not move.", FLAGS)
_integer("seed", 0, "mert, perceptron, mira: the random seed.", lower_bound=0)
_string("plot", None, "An .svg, .png or .pdf of the annealing path, or of error beside risk.")
_string("plot_feature", None, "mert, risk: the weight that the plot moves. Default: the largest.")
_integer("jobs", 1, "Threads for training, and processes for decoding; -1 for every core.")
flags.DEFINE_bool("progress", True, "Show progress bars, if standard error is a terminal.", FLAGS)
_string("input", None, "With --model_dir or --grammar: sentences or lattices to decode.")
_integer("rounds", 8, "With --input: the most times to train and decode again.", lower_bound=1)
_float("tolerance", 0.1, "With --input: stop after two rounds that gain less BLEU.", lower_bound=0)
_DECODING = ("input", "rounds", "tolerance", *translator_flags.define(FLAGS))


def _tune() -> None:
    _check_flags()
    if FLAGS.forests:
        _tune_on_forests()
    else:
        _tune_translator()


def _prepare() -> Training:
    runtime.cache_compilations()
    runtime.keep_freed_memory()
    return Training(FLAGS)


def _tune_on_forests() -> None:
    training = _prepare()
    from semiring.formats.weights import write_weights
    from semiring.training.bigrams import is_bigram, with_bigram_features

    corpus, given = _load()
    start = {name: given[name] for name in corpus.feature_names if name in given}
    if FLAGS.bigrams or any(map(is_bigram, given)):
        corpus = with_bigram_features(
            corpus, start, max_edges=FLAGS.max_edges, jobs=FLAGS.jobs, progress=FLAGS.progress
        )
        start = {name: given[name] for name in corpus.feature_names if name in given}
    if not corpus.feature_names:
        raise InputError(f"{FLAGS.forests}: the forests have no features to tune")
    _logger.info("%s", corpus)
    if FLAGS.plot_feature:
        _check_names("--plot_feature", [FLAGS.plot_feature], corpus)
    _check_names("--fixed", FLAGS.fixed, corpus)
    tuned = training(corpus, start)
    learnt = {n: w for n, w in tuned.weights.items() if w or n in given or not is_bigram(n)}
    write_weights(FLAGS.output, given | learnt)
    name, score = ("BLEU", corpus.bleu) if corpus.has_references else ("loss", corpus.error)
    _report(name, score(start), score(learnt))
    if FLAGS.plot:
        _plot(training.with_losses or corpus, tuned)


def _tune_translator() -> None:
    with translator_flags.start_workers(FLAGS) as workers:
        training = _prepare()
        from semiring.formats.references import read_references
        from semiring.formats.weights import read_weights, write_weights
        from semiring.translation.retuning import tune_translator

        lines = list(read_lines(FLAGS.input))
        references = read_references(FLAGS.references)
        if len(lines) != len(references):
            raise InputError(
                f"{FLAGS.input} has {len(lines):,} lines, but {FLAGS.references} has "
                f"{len(references):,}; each input needs one line of references"
            )
        translator = translator_flags.load(FLAGS)
        output = FLAGS.output or Path(FLAGS.model_dir, "weights")
        if not FLAGS.output:
            write_weights(f"{output}.previous", read_weights(output))

        def train(corpus: "Corpus", start: dict[str, float]) -> "Tuned":
            _check_names("--fixed", FLAGS.fixed, corpus)
            return training(corpus, start)

        tuned = tune_translator(
            *(translator, lines, references, train),
            rounds=FLAGS.rounds,
            tolerance=FLAGS.tolerance,
            decode=translator_flags.decoding(FLAGS, workers),
            on_best=functools.partial(write_weights, output),  # So an interruption loses little.
        )
    _logger.info("wrote %s", output)
    _report("BLEU", tuned.history[0]["bleu"], max(row["bleu"] for row in tuned.history))


def _report(name: str, before: float, after: float) -> None:
    print(f"{name} on the tuning set: {before:.2f} before, {after:.2f} after")
    if name == "BLEU" and not after:
        _logger.warning("BLEU is 0: check that the references are aligned and tokenised alike")


def _check_flags() -> None:
    """Finds what it can before the training, whose result a late error would lose."""
    if bool(FLAGS.forests) == bool(FLAGS.model_dir or FLAGS.grammar):
        raise flags.Error("give either --forests, or --model_dir with --input")
    if not FLAGS.forests and not (FLAGS.input and FLAGS.references):
        raise flags.Error("tuning a translator needs --input to decode, and --references")
    if not FLAGS.output and not FLAGS.model_dir:
        raise flags.Error("give --output, the file for the tuned weights")
    if (FLAGS.references is None) == (FLAGS.loss_feature is None):
        raise flags.Error("give either --references or --loss_feature")
    idle = set().union(*METHODS.values()) - set(METHODS[FLAGS.method])
    reasons = dict.fromkeys(sorted(idle), f"--method={FLAGS.method}")
    if "optimizer" not in idle and FLAGS.optimizer != "adam":
        reasons["learning_rate"] = f"--optimizer={FLAGS.optimizer}"
    if FLAGS.loss_feature:
        reasons |= dict.fromkeys(["precision", "ratio", "word_reward"], "--loss_feature")
    if FLAGS.forests:
        reasons |= dict.fromkeys(_DECODING, "--forests")
    else:
        only_for_forests = ["format", "allow_unknown", "bigrams", "plot", "plot_feature"]
        reasons |= dict.fromkeys(only_for_forests, "--input; it is for --forests")
    for name, reason in reasons.items():
        # Scripts pass one seed to every method.
        if FLAGS[name].present and name != "seed":
            raise flags.Error(f"--{name} has no effect with {reason}")
    if FLAGS.plot and Path(FLAGS.plot).suffix.lower() not in (".svg", ".png", ".pdf"):
        raise flags.Error("--plot must end in .svg, .png or .pdf")
    inputs = [FLAGS.forests, FLAGS.references, FLAGS.input, FLAGS.lm, FLAGS.glue, *FLAGS.grammar]
    for name in ("output", "plot"):
        if path := getattr(FLAGS, name):
            translator_flags.check_output(name, path, inputs)


def _load() -> tuple["Corpus", dict[str, float]]:
    from semiring.forests.forest import share_features
    from semiring.formats.references import read_references
    from semiring.formats.weights import check_weights, read_weights
    from semiring.training.bigrams import is_bigram
    from semiring.training.corpus import Corpus

    given = read_weights(FLAGS.weights) if FLAGS.weights else {}
    forests = share_features(_read_forests())
    if not forests:
        raise InputError(f"{FLAGS.forests} has no forests")
    corpus, dropped, references, losses = Corpus(forests), set(), None, None
    if FLAGS.loss_feature:
        _check_names("--loss_feature", [FLAGS.loss_feature], corpus)
        losses = [forest.scores({FLAGS.loss_feature: 1.0}) for forest in forests]
        dropped.add(FLAGS.loss_feature)
        given.pop(FLAGS.loss_feature, None)
    else:
        references = read_references(FLAGS.references, count=len(forests))
    # An empty forest has no scales of its own.
    model = next((forest for forest in forests if not forest.is_empty), forests[0])
    if not FLAGS.weights:
        given = {n: w for n, w in corpus.named(model.weight_vector()).items() if n not in dropped}
    elif model.scales == {"total": 1} and "total" not in given:
        dropped.add("total")  # An n-best list's last field is no feature of the user's decoder.
    if not FLAGS.allow_unknown:
        try:
            plain = {name: weight for name, weight in given.items() if not is_bigram(name)}
            check_weights(plain, corpus.feature_names, source=FLAGS.weights)
        except InputError as error:
            raise InputError(f"{error}. To keep such weights, pass --allow_unknown") from None
    if dropped:
        names = [name for name in corpus.feature_names if name not in dropped]
        forests = [forest.with_feature_names(names) for forest in forests]
    return Corpus(forests, references, losses), given


def _read_forests() -> Iterator["Forest"]:
    from semiring.forests.forest import Forest
    from semiring.formats.dispatch import read_forests

    for number, forest in enumerate(read_forests(FLAGS.forests, format=FLAGS.format), 1):
        if forest.k_best(forest.scores(), 1):
            yield forest
        else:
            _logger.warning("forest %d has no derivation, so its output is empty", number)
            yield Forest.empty(forest.feature_names, name=forest.name)


def _check_names(flag: str, names: Sequence[str], corpus: "Corpus") -> None:
    from semiring.formats.weights import check_weights

    check_weights(dict.fromkeys(names, 1.0), corpus.feature_names, source=flag)


def _plot(corpus: "Corpus", tuned: "Tuned") -> None:
    from semiring.training import plots

    if FLAGS.method == "annealed_risk":
        name = "100 − BLEU" if corpus.has_references else "loss per sentence"
        figure = plots.plot_annealing(tuned.history, error_name=name)
    else:
        feature = FLAGS.plot_feature or max(tuned.weights, key=lambda n: abs(tuned.weights[n]))
        figure = plots.plot_line_search(corpus, tuned.weights, feature)
    figure.savefig(FLAGS.plot)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(_tune, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
