"""Tunes the weights of forests, lattices or n-best lists, or of a translator, against references.

    python -m experiments.tune --forests=dev.forests --references=dev.tsv \\
        --weights=initial.weights --method=annealed_risk --output=tuned.weights
    python -m experiments.tune --model_dir=system --input=dev.zh --references=dev.tsv

With --model_dir, or --grammar, it decodes --input and trains in turn until BLEU settles. Unless
there is an --output, the best weights replace the folder's, which are kept as weights.previous.

A line of --references has one sentence's references, separated by tabs and tokenised like the
forests; it may start with its lattice's id. A weights file has `name value` lines. The scores
before and after go to standard output.
"""

import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from experiments.support import cli, runtime, translator_flags, usage
from experiments.support.training_methods import METHODS, Training
from semiring.files import InputError, read_lines

if TYPE_CHECKING:
    from semiring.forests.forest import Forest
    from semiring.training.corpus import Corpus, Tuned

_logger = logging.getLogger(__name__)

FLAGS = flags.FlagValues()


def _define_flags() -> None:
    def group(title: str | None = None) -> dict[str, Any]:
        return {"flag_values": FLAGS, "module_name": title and usage.heading(title)}

    string, integer, number = flags.DEFINE_string, flags.DEFINE_integer, flags.DEFINE_float
    switch, choice = flags.DEFINE_bool, flags.DEFINE_enum
    at = group()
    string("forests", None, "Forests, lattices or n-best lists, in any format.", **at)
    string("references", None, "One line for each forest, or for each line of --input.", **at)
    string("weights", None, "Where to start. Default: those of --forests or --model_dir.", **at)
    string("output", None, "Where to write the tuned weights. Default: in --model_dir.", **at)
    choice("method", "risk", list(METHODS), "The training criterion.", **at)
    integer("n_best", None, "Train on lists of this many strings, drawn in 3 rounds.", 1, **at)
    integer("jobs", 1, "Threads for training, and processes for decoding; -1 for all.", **at)
    switch("progress", True, "Show progress bars, if standard error is a terminal.", **at)

    at = group("With --forests")
    string("format", None, "Their format, where the content leaves a doubt.", **at)
    string("symbols", None, "The words for OpenFst's or Kaldi's integer labels.", **at)
    choice("metric", "bleu", ["bleu", "wer"], "What to report, and what mert optimises.", **at)
    string("loss_feature", None, "Instead of references: the feature with each edge's loss.", **at)
    switch("allow_unknown", False, "Copy weights of features that no forest has.", **at)
    switch("bigrams", False, "Add a feature for each target bigram.", **at)
    string("plot", None, "An .svg, .png or .pdf of the annealing, or of error beside risk.", **at)
    string("plot_feature", None, "mert, risk: the weight to plot. Default: the largest.", **at)

    at = group("The loss, for every method but mert")
    number("precision", None, "Linear BLEU's unigram precision. Default: estimated.", **at)
    number("ratio", None, "Linear BLEU's ratio between orders. Default: estimated.", **at)
    number("word_reward", None, "Taken off for each word. Default: the best of five.", **at)
    integer("max_edges", 200_000, "Prune a forest that splits into more edges.", 1, **at)

    at = group("The methods")
    number("l2", 1.0, "risk, annealed_risk, crf: the pull towards --weights.", 0, **at)
    choice("optimizer", "lbfgs", ["lbfgs", "adam", "newton"], "risk, annealed_risk, crf.", **at)
    integer("max_steps", None, "Of --optimizer. Default: 100, or 300 for adam.", 0, **at)
    number("learning_rate", None, "adam (0.1), perceptron (0.01), mira (0.01, at most).", **at)
    number("temperature", 4.0, "annealed_risk: the first temperature.", 0.01, **at)
    number("cooling", 0.5, "annealed_risk: the ratio of each temperature to the last.", **at)
    integer("epochs", 10, "perceptron, mira: passes over the forests.", 1, **at)
    integer("restarts", 2, "mert: further climbs from random points.", 0, **at)
    flags.DEFINE_list("fixed", [], "mert: features whose weights must not move.", **at)
    integer("seed", 0, "mert, perceptron, mira: the random seed.", 0, **at)

    at = group("With --model_dir or --grammar")
    string("input", None, "Sentences or lattices to decode.", **at)
    integer("rounds", 8, "The most times to train and decode again.", 1, **at)
    number("tolerance", 0.1, "Stop after two rounds that gain less BLEU.", 0, **at)


_define_flags()
_DECODING = ("input", "rounds", "tolerance", *translator_flags.define(FLAGS))
_ONLY_FORESTS = ("format", "symbols", "metric", "allow_unknown", "bigrams", "plot", "plot_feature")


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
    if corpus.has_references:
        _report(corpus.metric.name, corpus.score(start), corpus.score(learnt))
    else:
        _report("loss", corpus.error(start), corpus.error(learnt))
    if FLAGS.plot:
        _plot(training.with_losses or corpus, tuned)


def _tune_translator() -> None:
    with translator_flags.start_workers(FLAGS) as workers:
        training = _prepare()
        from semiring.formats.references import read_references
        from semiring.formats.weights import read_weights, write_weights
        from semiring.translation.system.retuning import tune_translator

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
        _logger.warning(
            "BLEU is 0: check that the references are aligned and tokenised alike. If no output "
            "has four words, use --metric=wer"
        )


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
        reasons |= dict.fromkeys(["precision", "ratio", "word_reward", "metric"], "--loss_feature")
    if FLAGS.forests:
        reasons |= dict.fromkeys(_DECODING, "--forests")
    else:
        reasons |= dict.fromkeys(_ONLY_FORESTS, "--input; it is for --forests")
    for name, reason in reasons.items():
        # Scripts pass one seed to every method.
        if FLAGS[name].present and name != "seed":
            raise flags.Error(f"--{name} has no effect with {reason}")
    if FLAGS.plot and Path(FLAGS.plot).suffix.lower() not in (".svg", ".png", ".pdf"):
        raise flags.Error("--plot must end in .svg, .png or .pdf")
    inputs = [FLAGS.forests, FLAGS.symbols, FLAGS.references, FLAGS.input, FLAGS.lm, FLAGS.glue]
    for name in ("output", "plot"):
        if path := getattr(FLAGS, name):
            cli.check_output(name, path, [*inputs, *FLAGS.grammar])


def _load() -> tuple["Corpus", dict[str, float]]:
    from semiring.forests.feature_names import check_weights
    from semiring.forests.forest import share_features
    from semiring.formats.references import read_references
    from semiring.formats.weights import read_weights
    from semiring.training.bigrams import is_bigram
    from semiring.training.corpus import Corpus
    from semiring.training.metrics import BLEU, WORD_ERROR_RATE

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
        ids, silent = [forest.name for forest in forests], FLAGS.metric == "wer"
        references = read_references(FLAGS.references, names=ids, allow_empty=silent)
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
    metric = BLEU if FLAGS.metric == "bleu" else WORD_ERROR_RATE
    return Corpus(forests, references, losses, metric=metric), given


def _read_forests() -> Iterator["Forest"]:
    from semiring.forests.forest import Forest
    from semiring.formats.dispatch import read_forests

    forests = read_forests(FLAGS.forests, format=FLAGS.format, symbols=FLAGS.symbols)
    for number, forest in enumerate(forests, 1):
        if forest.k_best(forest.scores(), 1):
            yield forest
        else:
            _logger.warning("forest %d has no derivation, so its output is empty", number)
            yield Forest.empty(forest.feature_names, name=forest.name)


def _check_names(flag: str, names: Sequence[str], corpus: "Corpus") -> None:
    from semiring.forests.feature_names import check_weights

    check_weights(dict.fromkeys(names, 1.0), corpus.feature_names, source=flag)


def _plot(corpus: "Corpus", tuned: "Tuned") -> None:
    from semiring.training import plots

    if FLAGS.method == "annealed_risk":
        figure = plots.plot_annealing(tuned.history, error_name=plots.name_error(corpus))
    else:
        feature = FLAGS.plot_feature or max(tuned.weights, key=lambda n: abs(tuned.weights[n]))
        figure = plots.plot_line_search(corpus, tuned.weights, feature)
    plots.save(figure, FLAGS.plot)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(_tune, FLAGS, __doc__, argv)


if __name__ == "__main__":
    main()
