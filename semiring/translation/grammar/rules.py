"""A synchronous context-free grammar, held in integer arrays."""

import array
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from semiring.files import InputError
from semiring.forests.targets import Names


class Rule(NamedTuple):
    """One rule of a `Grammar`, as Python values.

    Attributes:
      head: the label that it rewrites.
      source: words, with the numbers 0, 1, ... in that order where the nonterminals stand.
      target: words, and each of those numbers once.
      features: values by name.
      tails: the label of each nonterminal.
    """

    head: str
    source: Sequence[str | int]
    target: Sequence[str | int]
    features: Mapping[str, float]
    tails: Sequence[str] = ()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Grammar:
    """Rules that rewrite a label as a source side and a target side, with features.

    Rule `r` rewrites `labels[heads[r]]`. Its source side is
    `source[source_offsets[r]:source_offsets[r + 1]]`, where a symbol `s >= 0` is the word
    `source_words[s]` and `s < 0` is a nonterminal labelled `labels[~s]`. Its target side is laid
    out alike, but there `s < 0` stands for the source side's nonterminal number `~s`, counted from
    0 at the left. A source side is never empty; a target side may be. Rules come in any order.

    Read one with `read_grammar`, or build one with `from_rules`. Grammars may share their
    vocabularies, which may hold words that no rule uses.

    Attributes:
      features: a `scipy.sparse.csr_array` of finite float64, rules × features.

    >>> grammar = Grammar.from_rules([Rule("X", [0, "de", 1], [1, "of", 0], {"p": -1}, ["X", "X"])])
    >>> grammar.sides(0), grammar.target.tolist()
    (('[X]', '[X,1] de [X,2]', '[X,2] of [X,1]'), [-2, 0, -1])
    """

    labels: Names
    source_words: Names
    target_words: Names
    heads: np.ndarray
    source: np.ndarray
    source_offsets: np.ndarray
    target: np.ndarray
    target_offsets: np.ndarray
    features: scipy.sparse.csr_array
    feature_names: Names

    def __post_init__(self) -> None:
        self._convert()
        self._check()

    @classmethod
    def _derived(cls, *fields: Any) -> "Grammar":
        """For the parts of grammars, which need no second check."""
        grammar = object.__new__(cls)
        vars(grammar).update(zip(cls.__dataclass_fields__, fields, strict=True))
        grammar._convert()
        return grammar

    def _convert(self) -> None:
        fields = vars(self)
        for name in ("labels", "source_words", "target_words", "feature_names"):
            fields[name] = Names(fields[name])
        for name in ("heads", "source", "source_offsets", "target", "target_offsets"):
            fields[name] = np.array(fields[name], np.int32)
        fields["features"] = scipy.sparse.csr_array(self.features, dtype=np.float64)

    @classmethod
    def from_rules(cls, rules: Iterable[Rule]) -> "Grammar":
        """Packs rules as they stream past."""
        labels, sources, targets, names = (dict[str, int]() for _ in range(4))
        heads, source, target, columns = (array.array("i") for _ in range(4))
        values, ends = array.array("d"), array.array("q", [0, 0, 0])
        for rule in rules:
            if isinstance(rule.source, str) or isinstance(rule.target, str):
                raise InputError(f"rule {len(heads)}: a side is a list of words, not one string")
            if [s for s in rule.source if not isinstance(s, str)] != list(range(len(rule.tails))):
                raise InputError(f"rule {len(heads)}: the source must number its tails from 0")
            heads.append(labels.setdefault(rule.head, len(labels)))
            tails = [labels.setdefault(label, len(labels)) for label in rule.tails]
            source.extend(
                sources.setdefault(s, len(sources)) if isinstance(s, str) else ~tails[s]
                for s in rule.source
            )
            target.extend(
                targets.setdefault(s, len(targets)) if isinstance(s, str) else ~s
                for s in rule.target
            )
            columns.extend([names.setdefault(name, len(names)) for name in rule.features])
            values.extend(rule.features.values())
            ends.extend((len(source), len(target), len(values)))
        source_offsets, target_offsets, offsets = np.array(ends).reshape(-1, 3).T.copy()
        shape = len(heads), len(names)
        features = scipy.sparse.csr_array((np.array(values), np.array(columns), offsets), shape)
        features.eliminate_zeros()
        return cls(
            Names(labels), Names(sources), Names(targets), np.asarray(heads), np.asarray(source),
            source_offsets, np.asarray(target), target_offsets, features, Names(names),
        )  # fmt: skip

    @classmethod
    def join(cls, grammars: Sequence["Grammar"]) -> "Grammar":
        """The rules of all the grammars in order, with only the words and labels that they use."""
        labels, sources, targets, names = (dict[str, int]() for _ in range(4))
        heads, source, target, columns = [], [], [], []
        for grammar in grammars:
            heads.append(_renumbered(grammar.heads, grammar.labels, labels))
            source.append(_renumbered(grammar.source, grammar.source_words, sources))
            slots = grammar.source < 0
            source[-1][slots] = ~_renumbered(~grammar.source[slots], grammar.labels, labels)
            target.append(_renumbered(grammar.target, grammar.target_words, targets))
            moved = [names.setdefault(name, len(names)) for name in grammar.feature_names]
            columns.append(np.array(moved, np.int32)[grammar.features.indices])
        features = (
            np.concatenate([grammar.features.data for grammar in grammars]),
            np.concatenate(columns),
            _chained([grammar.features.indptr for grammar in grammars]),
        )
        return cls._derived(
            *(Names(labels), Names(sources), Names(targets), np.concatenate(heads)),
            *(np.concatenate(source), _chained([g.source_offsets for g in grammars])),
            *(np.concatenate(target), _chained([g.target_offsets for g in grammars])),
            scipy.sparse.csr_array(features, (sum(map(len, grammars)), len(names))),
            Names(names),
        )

    def __len__(self) -> int:
        return len(self.heads)

    def __iter__(self) -> Iterator[Rule]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, rule: int) -> Rule:
        rule = range(len(self))[rule]
        symbols = self.source[slice(*self.source_offsets[rule : rule + 2])].tolist()
        template = self.target[slice(*self.target_offsets[rule : rule + 2])].tolist()
        entries, slots = slice(*self.features.indptr[rule : rule + 2]), itertools.count()
        names = [self.feature_names[column] for column in self.features.indices[entries].tolist()]
        return Rule(
            self.labels[self.heads[rule]],
            tuple(next(slots) if s < 0 else self.source_words[s] for s in symbols),
            tuple(~s if s < 0 else self.target_words[s] for s in template),
            dict(zip(names, self.features.data[entries].tolist(), strict=True)),
            tuple(self.labels[~s] for s in symbols if s < 0),
        )

    def __repr__(self) -> str:
        return f"Grammar(rules={len(self)}, labels={len(self.labels)})"

    def sides(self, rule: int) -> tuple[str, str, str]:
        """A rule's head, source side and target side as text: `[X]`, `[X,1] de`, `of [X,1]`."""
        return rule_text(self[rule])

    def select(self, rules: np.ndarray) -> "Grammar":
        """The grammar of the rules with these indices, which shares this one's vocabularies."""
        source, source_offsets = take_rows(self.source, self.source_offsets, rules)
        target, target_offsets = take_rows(self.target, self.target_offsets, rules)
        return self._derived(
            *(self.labels, self.source_words, self.target_words, self.heads[rules]),
            *(source, source_offsets, target, target_offsets),
            *(self.features[rules], self.feature_names),
        )

    def for_words(self, words: Iterable[str]) -> "Grammar":
        """The rules whose source words are all among `words`, found without visiting the rest."""
        ids = self.source_words.ids
        if not len(self):
            return self
        known = np.array(sorted({ids[word] for word in words if word in ids}), np.int64)
        rules = np.sort(take_rows(*self._by_rarest_word, np.append(0, known + 1))[0])
        symbols, offsets = take_rows(self.source, self.source_offsets, rules)
        fits = (symbols < 0) | np.isin(symbols, known)
        return self.select(rules[np.logical_and.reduceat(fits, offsets[:-1])])

    @functools.cached_property
    def _by_rarest_word(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows of rules: first those with no source word, then those of each word."""
        rows = np.maximum(self.source + 1, 0)
        counts = np.bincount(rows, minlength=len(self.source_words) + 1)
        counts[0] = len(rows)
        rarest = np.minimum.reduceat(counts[rows] << 32 | rows, self.source_offsets[:-1]) % 2**32
        sizes = np.bincount(rarest, minlength=len(counts))
        return np.argsort(rarest, kind="stable"), np.append(0, sizes.cumsum())

    def _check(self) -> None:
        """Compiled loops check no index, so every one is checked here."""
        rules = len(self)
        for name, symbols, offsets, shortest in (
            ("source", self.source, self.source_offsets, 1),
            ("target", self.target, self.target_offsets, 0),
        ):
            if len(offsets) != rules + 1 or offsets[0] != 0 or offsets[-1] != len(symbols):
                raise InputError(f"{name}_offsets must run from 0 to {len(symbols)}, rule by rule")
            if (short := np.flatnonzero(np.diff(offsets) < shortest)).size:
                raise InputError(f"rule {short[0]} has no {name} side")
        for name, ids, names in (
            ("labels", self.heads, self.labels),
            ("labels", ~self.source[self.source < 0], self.labels),
            ("source_words", self.source[self.source >= 0], self.source_words),
            ("target_words", self.target[self.target >= 0], self.target_words),
        ):
            if ids.size and not 0 <= ids.min() <= ids.max() < len(names.ids):
                raise InputError(f"a rule refers to an entry that {name} lacks")
        expected = (rules, len(self.feature_names.ids))
        if self.features.shape != expected or not np.isfinite(self.features.data).all():
            raise InputError(f"features must be finite, and of shape rules × names, {expected}")
        owners, positions = nonterminals(self.source, self.source_offsets)
        users, _ = nonterminals(self.target, self.target_offsets)
        used = ~self.target[self.target < 0]
        if not (
            np.array_equal(owners, users)
            and np.array_equal(positions, used[np.lexsort((used, users))])
        ):
            raise InputError("a target side must use each of its source's nonterminals once")


def rule_text(rule: Rule) -> tuple[str, str, str]:
    """The head, source side and target side as a grammar file has them."""
    source, target = (
        " ".join(s if isinstance(s, str) else f"[{rule.tails[s]},{s + 1}]" for s in side)
        for side in (rule.source, rule.target)
    )
    return f"[{rule.head}]", source, target


def take_rows(
    values: np.ndarray, offsets: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Some rows of a ragged array, end to end, and their offsets."""
    sizes = offsets[rows + 1] - offsets[rows]
    taken = np.append(0, sizes.cumsum())
    return values[np.repeat(offsets[rows] - taken[:-1], sizes) + np.arange(taken[-1])], taken


def _renumbered(symbols: np.ndarray, names: Names, ids: dict[str, int]) -> np.ndarray:
    """The symbols from 0 up become those of `ids`, which grows. Negative ones stay."""
    is_name = symbols >= 0
    chosen, result = symbols[is_name], symbols.copy()
    counts = np.bincount(chosen)
    (used,) = counts.nonzero()
    counts[used] = [ids.setdefault(names[symbol], len(ids)) for symbol in used.tolist()]
    result[is_name] = counts[chosen]
    return result


def _chained(offsets: Sequence[np.ndarray]) -> np.ndarray:
    return np.append(0, np.concatenate([each[1:] - each[:-1] for each in offsets]).cumsum())


def nonterminals(symbols: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each nonterminal, its rule and its rank among that rule's nonterminals."""
    before = np.append(0, (symbols < 0).cumsum())[offsets]
    owners = np.arange(len(offsets) - 1).repeat(before[1:] - before[:-1])
    return owners, np.arange(len(owners)) - before[owners]
