"""Chooses a string from each forest, lattice or n-best list, and prints one line for each.

    python -m experiments.decode --forests=dev.forests --weights=tuned.weights \\
        --method=variational --references=dev.tsv --tune --save_settings=decoder.json
    python -m experiments.decode --forests=test.forests --weights=tuned.weights \\
        --settings=decoder.json

An empty lattice gives an empty line. With --references, the score goes to standard error.
"""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import semiring as sr
from experiments.support import cli
from semiring.decoding.methods import Method
from semiring.files import InputError
from semiring.formats.names import Format

FLAGS, define = cli.new_flags()
define.string("forests", None, "The forests; - for standard input.", required=True)
define.choice("format", None, list(map(str, Format)), "Default: told from the content.")
define.string("symbols", None, "The words for OpenFst's or Kaldi's integer labels.")
define.string("weights", None, "File of `name value` lines. Default: the file's own.")
define.switch("allow_unknown", False, "Ignore weights of features that no forest has.")
define.choice("method", None, list(map(str, Method)), "The decoder. Default: viterbi.")
define.string("settings", None, "A file from --save_settings. Flags override it.")
define.number("scale", None, "Multiplies the scores. Default: 1.")
define.listed("interpolation", None, "Terms' weights, as in 2gram=1,words=0.5.")
define.integer("k", None, "List size. Default: 1000 derivations, 100 strings.", 1)
define.integer("max_edges", None, "Budget for splitting. Default: 20000.", 1)
define.switch("ids", False, "Start each line with the forest's id, or its index.")
define.strings(
    "references", None, "Each forest's references on a line, with tabs. Repeat to add more."
)
define.choice("metric", "bleu", ["bleu", "wer"], "What to report and to tune for.")
define.switch("tune", False, "First tune the scale and interpolation on --references.")
define.listed("scales", None, "Those that --tune tries. Default: doubling from 0.25.")
define.string("save_settings", None, "Where to write the decoder's settings.")
define.switch("divergence", False, "Print entropy and KL by order; decode nothing.")
define.integer("jobs", 1, "Worker processes; -1 for one on each core.")
define.switch("progress", True, "Show bars if standard error is a terminal.")

_logger = logging.getLogger(__name__)


def divergence_table(divergence: "sr.Divergence") -> str:
    """Markdown, in bits per word."""
    import tabulate

    rates = divergence.per_word()
    pairs = zip(rates.cross_entropies, rates.kl_bounds, strict=True)
    rows = [(n, cross, rates.entropy, bound) for n, (cross, bound) in enumerate(pairs, 1)]
    headers = ["order", "cross-entropy", "entropy of derivations", "KL is at least"]
    table = tabulate.tabulate(rows, headers, "github", floatfmt=".3f")
    return f"Bits per word, counting the end symbol\n{table}"


@cli.command(FLAGS, __doc__)
def main() -> None:
    if FLAGS.tune and not FLAGS.references:
        raise InputError("--tune needs --references, with a line for each forest")
    if FLAGS.scales and not FLAGS.tune:
        raise InputError("--scales is for --tune; to decode at one scale, use --scale")
    if FLAGS.save_settings:
        inputs = (
            FLAGS.forests,
            FLAGS.weights,
            FLAGS.symbols,
            FLAGS.settings,
            *(FLAGS.references or ()),
        )
        cli.check_output("save_settings", FLAGS.save_settings, inputs)
    from semiring.decoding.fitting import SCALES

    decoder, forests = _decoder(), _scored_forests()
    metric = {"bleu": sr.BLEU, "wer": sr.WORD_ERROR_RATE}[FLAGS.metric]
    running = {"jobs": FLAGS.jobs, "progress": FLAGS.progress}
    if FLAGS.references:
        forests = list(forests)
        silent = FLAGS.metric == "wer"  # An utterance may have no words.
        ids = [forest.name for forest, _ in forests]
        known = [forest.targets.vocabulary.ids for forest, _ in forests]
        references = sr.read_references(
            FLAGS.references, names=ids, allow_empty=silent, vocabularies=known
        )
    if FLAGS.tune:
        scales = [_number(text, "scales") for text in FLAGS.scales or ()] or SCALES
        tuned = sr.tune_decoder(
            decoder, forests, references, metric=metric, scales=scales, **running
        )
        decoder = tuned.decoder
        terms = ",".join(f"{term}={value:.4g}" for term, value in decoder.interpolation.items())
        _logger.info("%s before tuning: %.2f", metric.name, tuned.trials[0][1])
        _logger.info("tuned: --scale=%g --interpolation=%s", decoder.scale, terms)
    if FLAGS.save_settings:
        decoder.save(FLAGS.save_settings)
    if FLAGS.divergence:
        total = sr.corpus_divergence(
            forests, scale=decoder.scale, max_edges=decoder.max_edges, **running
        )
        print(divergence_table(total))
        return
    outputs = []
    names = collections.deque[str]()
    for words in decoder.decode_all(_noting(names, forests) if FLAGS.ids else forests, **running):
        line = " ".join([names.popleft(), *words] if FLAGS.ids else words)
        # A word that holds a line break must not shift the lines after it.
        print(" ".join(line.splitlines()), flush=True)
        outputs += [words] if FLAGS.references else []
    if outputs:
        _logger.info("%s: %.2f", metric.name, metric.evaluate(outputs, references))


def _noting(
    names: collections.deque[str], forests: Iterable[tuple["sr.Forest", Any]]
) -> Iterator[tuple["sr.Forest", Any]]:
    for index, pair in enumerate(forests):
        names.append(pair[0].name or str(index))
        yield pair


def _decoder() -> "sr.Decoder":
    decoder = (
        sr.Decoder.load(FLAGS.settings) if FLAGS.settings else sr.Decoder(FLAGS.method or "viterbi")
    )
    if FLAGS.method not in (None, decoder.method):
        raise InputError(f"{FLAGS.settings} is for --method={decoder.method}, not {FLAGS.method}")
    given: dict[str, Any] = {name: FLAGS[name].value for name in ("scale", "k", "max_edges")}
    if FLAGS.interpolation:
        pairs = [text.partition("=") for text in FLAGS.interpolation]
        given["interpolation"] = {
            term: _number(value, "interpolation") if sign else 1.0 for term, sign, value in pairs
        }
        if len(given["interpolation"]) < len(pairs):
            raise InputError("--interpolation lists a term twice; keep one")
    return dataclasses.replace(decoder, **{k: v for k, v in given.items() if v is not None})


def _number(text: str, flag: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--{flag}: {text!r} is not a number") from None


def _scored_forests() -> Iterable[tuple["sr.Forest", Any]]:
    forests = sr.read_forests(FLAGS.forests, format=FLAGS.format, symbols=FLAGS.symbols)
    if not FLAGS.weights:
        return _with_own_scores(forests)
    return _with_weights(forests, sr.read_weights(FLAGS.weights))


def _with_own_scores(forests: Iterator["sr.Forest"]) -> Iterator[tuple["sr.Forest", Any]]:
    warned = False
    for forest in forests:
        is_unweighted = forest.scales is None and len(forest.feature_names) > 1
        if is_unweighted and not (warned or forest.is_empty):
            _logger.warning("there is no --weights, so every feature of %r weighs 1", forest)
            warned = True
        yield forest, forest.scores()


def _with_weights(
    forests: Iterator["sr.Forest"], weights: dict[str, float]
) -> Iterator[tuple["sr.Forest", Any]]:
    """Holds forests back until every weight has met its feature, so that a typo prints nothing."""
    from semiring.forests.feature_names import check_weights
    from semiring.training.bigrams import is_bigram

    plain = {name: value for name, value in weights.items() if value and not is_bigram(name)}
    held, seen = [], dict[str, None]()
    for forest in forests:
        held.append(forest)
        seen.update(dict.fromkeys(forest.feature_names))
        if FLAGS.allow_unknown or plain.keys() <= seen.keys():
            break
    try:
        if not FLAGS.allow_unknown and not all(forest.is_empty for forest in held):
            check_weights(plain, seen, source=FLAGS.weights)
    except InputError as error:
        raise InputError(f"{error}. To ignore such weights, pass --allow_unknown") from None
    for forest in itertools.chain(held, forests):
        forest = sr.add_weighted_bigrams(forest, weights)
        yield forest, forest.scores([weights.get(name, 0.0) for name in forest.feature_names])


if __name__ == "__main__":
    main()
