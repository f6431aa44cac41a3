"""What a model keeps of a column of text: weights for hashed words, which give each text scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tikhon.data.words import BUCKETS, Bags, bags_of_words
from tikhon.plain import FloatArray, IntArray, Matrix, Plain

LEAST_ROWS = 2
"""A term in fewer training rows gets no weight, since that would tell of one row's target."""


@dataclass(frozen=True, eq=False)
class Vocabulary(Plain):
    """The ``buckets`` of the terms that have a weight, and their inverse document frequencies.

    ``idf`` begins with one more, for all other terms: they count only towards a text's length.
    """

    buckets: IntArray
    idf: FloatArray

    @classmethod
    def of(cls, blocks: list[Bags], repeats: IntArray, most: int) -> "Vocabulary":
        """The commonest terms of texts that are each in so many rows."""
        rows, start = np.zeros(BUCKETS, np.intp), 0
        for bags in blocks:
            np.add.at(rows, bags.buckets, repeats[start:][bags.texts])
            start += bags.size
        buckets = np.flatnonzero(rows >= LEAST_ROWS)
        buckets = buckets[np.argsort(-rows[buckets], kind="stable")[:most]]
        idf = 1 + np.log((1 + repeats.sum()) / (1 + np.append(LEAST_ROWS, rows[buckets])))
        return cls(buckets.astype(np.int32), idf.astype(np.float32))

    @cached_property
    def _places(self) -> IntArray:
        places = np.zeros(BUCKETS, np.int32)
        places[self.buckets] = np.arange(1, len(self.buckets) + 1)
        return places

    def features(self, bags: Bags) -> Matrix:
        """Sparse rows of TF-IDF (Salton and Buckley, 1988), scaled to a length of 1."""
        from scipy.sparse import csr_array

        places = self._places.take(bags.buckets)
        values = bags.counts * self.idf.take(places)
        lengths = np.sqrt(np.bincount(bags.texts, values**2), dtype=np.float32)
        known = np.flatnonzero(places)
        texts = bags.texts[known]
        starts = np.searchsorted(texts, np.arange(bags.size + 1, dtype=np.int32)).astype(np.int32)
        entries = values[known] / lengths.take(texts), places[known] - 1, starts
        return csr_array(entries, shape=(bags.size, len(self.buckets)))


@dataclass(frozen=True, eq=False)
class WordScores(Plain):
    """``coef`` has a row for each term and a column for each score.

    ``limits`` are the lowest and highest scores of the training rows, beyond which none goes.
    ``known`` are the scores that a category's levels were trained with, and so must keep.
    """

    vocabulary: Vocabulary
    coef: FloatArray
    intercept: FloatArray
    limits: FloatArray
    known: FloatArray | None = None

    @classmethod
    def none(cls) -> "WordScores":
        """One score, which is always zero."""
        empty = Vocabulary(np.zeros(0, np.int32), np.ones(1, np.float32))
        return cls(empty, np.zeros((0, 1), np.float32), np.zeros(1), np.zeros((2, 1)))

    @property
    def count(self) -> int:
        return len(self.intercept)

    def of(self, texts: Sequence[str]) -> FloatArray:
        """Texts by scores."""
        sums = [self.vocabulary.features(bags) @ self.coef for bags in bags_of_words(texts)]
        return np.clip(np.vstack([np.empty((0, self.count)), *sums]) + self.intercept, *self.limits)
