"""Loads a model; sentences in, sentences out."""

import dataclasses
import itertools
import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lbow_jax.data.tokenizer import detokenize, ends_sentence, is_word
from lbow_jax.paraphrasing.controls import (
    BagEdit,
    BagSpec,
    Constraints,
    Controls,
    Phrases,
    names_in,
)
from lbow_jax.paraphrasing.results import Coverage, Plan, Result, shown
from lbow_jax.search import decoders, generate
from lbow_jax.search.constraints import Automaton
from lbow_jax.search.generate import Generated, Request, Scored, Tokens
from lbow_jax.search.settings import SearchConfig, Strategy
from lbow_jax.trained import Model
from semiring.files import InputError, PathLike
from semiring.forests.forest import Forest

READ_AHEAD = 8 * generate.BATCH_SIZE

_WIDEST_SEARCH = 256
_MOST_DRAWS = 32
_ABSENT = object()
# Required words split the beam into one part for each number of words still to place.
_NARROWEST_CONSTRAINED = 10


class _Checked(NamedTuple):
    edit: BagEdit | None
    constraints: Constraints
    keeps_names: bool


@dataclass
class _Job:
    """A sentence, and the paraphrases found so far, by their wording."""

    text: str
    source: list[str]
    edit: BagEdit | None
    constraints: Constraints
    automaton: Automaton | None
    named: bool = False  # The constraints are its own names, which a free search may keep anyway.
    bag: Scored | None = None
    absent: list[str] = field(default_factory=list)
    plan: Plan | None = None
    found: dict[str, tuple[str, Scored | None]] = field(default_factory=dict)


class Paraphraser:
    """A trained model, ready to paraphrase sentences.

    A sentence gives the same result for the same settings, whatever else is in its batch.

    Attributes:
        model: The weights, vocabulary and settings.
    """

    def __init__(self, model: Model) -> None:
        self.model = model

    @classmethod
    def load(cls, folder: PathLike) -> "Paraphraser":
        """Opens the `model/` folder of a training run, or the work directory that holds it."""
        return cls(Model.load(folder))

    def paraphrase(
        self,
        sentences: Iterable[str],
        *,
        n: int = 1,
        decoder: str | None = None,
        beam_size: int | None = None,
        length_penalty: float | None = None,
        temperature: float | None = None,
        novelty: float | None = None,
        rare_word_reward: float | None = None,
        seed: int | None = None,
        allow_copy: bool = False,
        bag: BagSpec | None = None,
        require: Phrases = (),
        forbid: Phrases = (),
        keep_names: bool = True,
    ) -> list[list[str]]:
        """Up to `n` distinct paraphrases of each sentence, as ordinary text.

        The first comes from the model's own bag, and each of the others from a bag drawn for it.
        Outputs that differ from the source, or from each other, only in case and punctuation count
        as the same. There may be fewer than `n`, and a sentence without words gets none. Unknown
        words and shortened sentences are logged as warnings. `Controls` explains the last four
        arguments. Settings that are left out are the model's tuned ones, if it has any.
        """
        given = {"decoder": decoder, "beam_size": beam_size, "length_penalty": length_penalty}
        given |= {"temperature": temperature, "novelty": novelty, "seed": seed}
        given |= {"rare_word_reward": rare_word_reward}
        search = self.model.search_config({k: v for k, v in given.items() if v is not None})
        controls = Controls(bag, require, forbid, keep_names)
        results = self.stream(sentences, search, n=n, allow_copy=allow_copy, controls=controls)
        return [result.paraphrases for result in results]

    def stream(
        self,
        sentences: Iterable[str],
        search: SearchConfig | None = None,
        *,
        n: int = 1,
        allow_copy: bool = False,
        controls: Controls | Iterable[Controls] | None = None,
        explain: bool = False,
        read_ahead: int = READ_AHEAD,
    ) -> Iterator[Result]:
        """Like `paraphrase`, but lazy and in more detail.

        `controls` holds for all sentences, or has an item for each. `explain` adds each sentence's
        plan and each paraphrase's bag. `search` defaults to the model's tuned settings, and
        `model.search_config` changes some of them. `read_ahead` sentences are taken at a time.
        """
        if isinstance(sentences, str):
            raise InputError("expected a list of sentences, not one string: write [sentence]")
        for name, count in (("n", n), ("read_ahead", read_ahead)):
            if not isinstance(count, numbers.Integral) or count < 1:
                raise InputError(f"{name} must be at least 1 and whole, not {count!r}")
        if explain and not self.model.network.traits.needs_bag:
            self._check_plans()
        search = search or self.model.search_config({})
        remaining = self._jobs(sentences, controls)

        # Apart from the checks above, which are made at once.
        def results() -> Iterator[Result]:
            coverage = Coverage()
            while jobs := list(itertools.islice(remaining, read_ahead)):
                self._plan(jobs, search.seed, explain)
                self._complete(jobs, search, n, allow_copy)
                for job in jobs:
                    result = self._result(job, explain)
                    coverage.add(result, job.absent)
                    yield result
            coverage.warn()

        return results()

    def plan(self, sentence: str, *, seed: int = SearchConfig.seed) -> Plan:
        """Each word's neighbours, and the first bag that `paraphrase` uses with the same seed."""
        self._check_plans()
        source = self._split(sentence)
        return Plan.of(source, *generate.plan(self.model, [source], seed)[0])

    def log_prob(
        self, sources: Sequence[str], targets: Sequence[str], *, seed: int = SearchConfig.seed
    ) -> np.ndarray:
        """log p(target | source) in nats for each pair, the end of the sentence included.

        A model with a latent uses the one that `plan` shows for the same seed, and does not sum
        over others. A word that the model cannot write is scored as the unknown symbol.
        """
        if isinstance(sources, str) or isinstance(targets, str) or len(sources) != len(targets):
            raise InputError("expected two lists of sentences, with a target for each source")
        self._check(Controls())
        read, written = (list(map(self._split, texts)) for texts in (sources, targets))
        if any(len(tokens) > self.model.most_words for tokens in read + written):
            raise InputError(f"this model scores sentences of up to {self.model.most_words} tokens")
        return generate.log_probabilities(self.model, list(map(Request, read)), written, seed)

    def lattice(self, sentence: str, search: SearchConfig | None = None) -> Forest:
        """The lattice that `mbr` chooses from. Its scores are log probabilities."""
        self._check(Controls())
        search = search or self.model.search_config({"decoder": "mbr"})
        request = Request(self._split(sentence))
        [searches] = decoders.search_latents(self.model, [request], search, readable=True)
        return decoders.to_lattice(searches, search)

    def _check_plans(self) -> None:
        if not self.model.network.traits.plans:
            raise InputError(f"{self.model.title} plans no bag, so there is nothing to explain")

    def _split(self, sentence: str) -> list[str]:
        if not isinstance(sentence, str):
            raise InputError(f"a sentence must be a string, not {sentence!r:.40}")
        return self.model.tokenizer.split(sentence)

    def _jobs(
        self, sentences: Iterable[str], controls: Controls | Iterable[Controls] | None
    ) -> Iterator[_Job]:
        if controls is None or isinstance(controls, Controls):
            checked = self._check(controls or Controls())
            return (self._job(number, text, checked) for number, text in enumerate(sentences, 1))
        pairs = itertools.zip_longest(sentences, controls, fillvalue=_ABSENT)
        return (self._job(number, *pair) for number, pair in enumerate(pairs, 1))

    def _job(self, number: int, text: Any, controls: Any) -> _Job:
        """`controls` is a `Controls`, or what `_check` has made of one."""
        if text is _ABSENT or not isinstance(controls, Controls | _Checked):
            raise InputError("controls must be one Controls, or have one for each sentence")
        try:
            edit, constraints, keeps_names = (
                self._check(controls) if isinstance(controls, Controls) else controls
            )
            source = self._split(text)
            if keeps_names and (names := names_in(source, self.model)):
                return _Job(text, source, edit, Constraints(names, (), self.model), None, True)
            automaton = constraints.automaton_for(source) if _wording(source) else None
        except InputError as error:
            raise InputError(f"sentence {number}: {error}") from None
        return _Job(text, source, edit, constraints, automaton)

    def _check(self, controls: Controls) -> _Checked:
        config = self.model.config.model
        if controls.bag is None and self.model.network.traits.needs_bag:
            raise InputError(
                f"{self.model.title} never reads the sentence: give it the words to use, with --bag"
            )
        edit = None if controls.bag is None else BagEdit(controls.bag, self.model)
        constraints = Constraints(controls.require, controls.forbid, self.model)
        steered = bool(edit or constraints.required or constraints.forbidden)
        keeps_names = controls.keep_names and config.copy_from_source and not steered
        return _Checked(edit, constraints, keeps_names)

    def _plan(self, jobs: Sequence[_Job], seed: int, explain: bool) -> None:
        """Gives the jobs their plans, if wanted, and their edited bags."""
        plans = None
        if self.model.network.traits.plans and (
            explain or any(job.edit and job.edit.needs_plan for job in jobs)
        ):
            plans = generate.plan(self.model, [job.source for job in jobs], seed)
        for job, (neighbours, bag) in zip(jobs, plans or [([], [])] * len(jobs), strict=True):
            if plans and explain:
                job.plan = Plan.of(job.source, neighbours, bag)
            if job.edit and job.source:
                job.bag, job.absent = job.edit.apply(bag)

    def _complete(self, jobs: Sequence[_Job], search: SearchConfig, n: int, copy: bool) -> None:
        """Names are forced only on the sentences whose free search has lost one."""
        asked = [job for job in jobs if job.constraints.required and not job.named]
        self._find(asked, _constrained(search), n, copy)
        self._find(
            [job for job in jobs if job.named or not job.constraints.required], search, n, copy
        )
        lacking = [job for job in jobs if job.named and len(job.found) < n]
        for job in lacking:
            job.named, job.automaton = False, job.constraints.automaton_for(job.source)
        # A reward would only pull the required words forward.
        unrewarded = dataclasses.replace(search, rare_word_reward=0.0)
        self._find(lacking, _constrained(unrewarded), n, copy)

    def _find(self, jobs: Sequence[_Job], search: SearchConfig, n: int, allow_copy: bool) -> None:
        """Takes one output from each latent, then searches more widely for what is missing."""
        parts, most = self.model.network.traits, min(n, _WIDEST_SEARCH)
        agrees = search.decoder.uses_lattice
        # A lattice has summed over the latents already. It ranks a few spares for the filters.
        width, varies = 2 * most + 4 if agrees else search.width, parts.varies and not agrees
        wider = (
            search
            if search.decoder is Strategy.SAMPLE
            else dataclasses.replace(search, decoder=Strategy.BEAM)
        )
        for config, breadth, draws, quota in (
            (search, width, min(n, _MOST_DRAWS) if varies else 1, 1 if varies else n),
            (wider, min(2 * max(search.width, most) + 4, _WIDEST_SEARCH), 1, n),
        ):
            wanting = [
                (job, Request(job.source, draw, job.bag, job.automaton))
                for job in jobs
                if len(job.found) < n and _wording(job.source)
                if config is search or not job.named
                for draw in range(draws if job.bag is None else 1)
            ]
            requests = [request for _, request in wanting]
            results = decoders.decode(self.model, requests, config, width=breadth, readable=True)
            for (job, _), generated in zip(wanting, results, strict=True):
                most_found = len(job.found) + (quota if job.bag is None else n)
                self._collect(job, generated, min(n, most_found), allow_copy)

    def _collect(self, job: _Job, generated: Generated, most: int, allow_copy: bool) -> None:
        copies = () if allow_copy else (job.source, job.source[: self.model.most_words])
        unwanted = {"", *map(_wording, copies)}
        for output in generated.outputs:
            if len(job.found) >= most:
                return
            wording = _wording(output)
            if wording not in unwanted and (text := self._write(output, job)):
                job.found.setdefault(wording, (text, generated.bag))

    def _write(self, output: Tokens, job: _Job) -> str | None:
        """The output as text that meets the constraints, ending as the source does if it can."""
        words, mark = self.model.vocabulary.spell(output, job.source), job.source[-1]
        versions = [words]
        if ends_sentence(mark) and not ends_sentence(words[-1]):
            versions.insert(0, [*(words[:-1] if words[-1] in ",;:" else words), mark])
        texts = map(detokenize, versions)
        tokenize = self.model.tokenizer.tokenize
        return next((text for text in texts if job.constraints.hold_for(tokenize(text))), None)

    def _result(self, job: _Job, explain: bool) -> Result:
        read = job.source[: self.model.most_words]
        return Result(
            source=job.text,
            paraphrases=[text for text, _ in job.found.values()],
            tokens=len(read),
            unknown=[token for token in read if token.lower() not in self.model.vocabulary],
            shortened=read != job.source,
            plan=job.plan,
            bags=[shown(bag or []) for _, bag in job.found.values()] if explain else None,
        )


def _constrained(search: SearchConfig) -> SearchConfig:
    """Only a beam finds required words a good place, so it stands in unless samples are wanted."""
    decoder = Strategy.SAMPLE if search.decoder is Strategy.SAMPLE else Strategy.BEAM
    beam_size = max(search.beam_size, _NARROWEST_CONSTRAINED)
    return dataclasses.replace(search, decoder=decoder, beam_size=beam_size)


def _wording(tokens: Tokens) -> str:
    return " ".join(filter(is_word, tokens)).lower()
