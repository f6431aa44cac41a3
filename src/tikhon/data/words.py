"""Free text as counts of hashed words, in any script.

The hashes are part of the model file's format: a saved weight is found again only by its hash.

References
----------
Weinberger et al. (2009), Feature hashing for large scale multitask learning, ICML.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tikhon.plain import FloatArray, IntArray

_BITS = 22
BUCKETS = 2**_BITS
# A pair says little that its words don't, and is rarer.
_PAIR_WEIGHT = 0.7
# Texts are hashed in runs of about so many characters, which stay in the cache.
_BLOCK_CHARACTERS = 2**17
_BASE, _SCATTER = 0xD6E8FEB86659FD93, 0x9E3779B97F4A7C15
_INVERSE_BASE = pow(_BASE, -1, 2**64)

# Letters join into words. A sign, or a letter of a script without spaces, is a word by itself.
_UNKNOWN, _SPACE, _LETTER, _SIGN, _UNSPACED = range(5)
# Thai and Lao, Burmese, Khmer. Chinese, Japanese and Korean letters are told by their width.
_UNSPACED_SCRIPTS = range(0x0E00, 0x0F00), range(0x1000, 0x10A0), range(0x1780, 0x1800)
_TWO_WORDS = re.compile(r"[\W\d_]*[^\W\d_][^\s,;|]*[\s,;|][\W\d_]*[^\W\d_]")
_GLANCE_TEXTS, _GLANCE_CHARACTERS, _WORDY_SHARE = 200, 100, 0.25


class Bags(NamedTuple):
    """Some texts' terms. An entry gives a text's number, a term's bucket, and its damped count."""

    size: int
    texts: IntArray
    buckets: IntArray
    counts: FloatArray


def are_phrases(texts: Sequence[str]) -> bool:
    """Whether many of these distinct cells have several words, as no code or e-mail address has."""
    glance = [text[:_GLANCE_CHARACTERS] for text in texts[:: len(texts) // _GLANCE_TEXTS + 1]]
    return sum(map(_is_phrase, glance)) > _WORDY_SHARE * len(glance)


def _is_phrase(text: str) -> bool:
    if _TWO_WORDS.match(text):
        return True
    return not text.isascii() and sum(_role(ord(one)) == _UNSPACED for one in text) > 1


def bags_of_words(texts: Sequence[str]) -> Iterator[Bags]:
    """For consecutive runs of the texts: their words, pairs of neighbours, and rough length."""
    block, characters = [], 0
    for number, text in enumerate(texts, 1):
        block.append(unicodedata.normalize("NFKC", text).casefold())
        characters += len(text) + 1
        if characters >= _BLOCK_CHARACTERS or number == len(texts):
            yield _bags(block)
            block, characters = [], 0


def _bags(texts: list[str]) -> Bags:
    owners, words, unspaced = _words(texts)
    pairs, paired = _scattered(words[:-1]) + words[1:], owners[:-1] == owners[1:]
    # Where a letter stands for a word, it takes three to make up for a pair.
    triples = _scattered(pairs[:-1]) + words[2:]
    tripled = paired[:-1] & paired[1:] & unspaced[:-2] & unspaced[1:-1] & unspaced[2:]
    # Its length in powers of two also gives every text a term.
    lengths = np.frexp(np.bincount(owners, minlength=len(texts)))[1].astype(np.uint64)
    keys = [
        _keys(np.arange(len(texts)), ~lengths, False),
        _keys(owners, words, False),
        _keys(owners[1:][paired], pairs[paired], True),
        _keys(owners[2:][tripled], triples[tripled], True),
    ]
    distinct, times = np.unique(np.concatenate(keys), return_counts=True)
    buckets = (distinct & (BUCKETS - 1)).astype(np.int32)
    counts = 1 + np.log(times, dtype=np.float32)
    counts *= np.where(buckets < BUCKETS // 2, np.float32(1), np.float32(_PAIR_WEIGHT))
    return Bags(len(texts), (distinct >> _BITS).astype(np.int32), buckets, counts)


def _keys(owners: IntArray, hashes: IntArray, compound: bool) -> IntArray:
    """Words have the lower half of the buckets, where the far more numerous pairs don't intrude."""
    buckets = (_scattered(hashes) >> np.uint64(65 - _BITS)).view(np.int64)
    return (owners << _BITS) + buckets + compound * (BUCKETS // 2)


def _words(texts: list[str]) -> tuple[IntArray, IntArray, np.ndarray]:
    """Each word's text and hash, and whether it is a letter of a script without spaces.

    A hash is the sum of the code points times the powers of a base, modulo 2**64. So one running
    sum gives all of them (Karp and Rabin, 1987).
    """
    joined = f" {' '.join(texts)} ".encode("utf-32-le", "surrogatepass")
    points = np.frombuffer(joined, "<u4")
    roles = _roles(points)
    within = (roles[1:] == _LETTER) & (roles[:-1] == _LETTER)
    before = np.flatnonzero((roles[1:] != _SPACE) & ~within)
    last = np.flatnonzero((roles[:-1] != _SPACE) & ~within)
    powers, inverses = _powers(len(points))
    sums = np.cumsum(points * powers)
    edges = np.searchsorted(before, np.cumsum([0, *(len(text) + 1 for text in texts)]))
    owners = np.repeat(np.arange(len(texts)), np.diff(edges))
    return owners, (sums[last] - sums[before]) * inverses[before], roles[last] == _UNSPACED


def _powers(count: int) -> tuple[IntArray, IntArray]:
    """The first powers of the base and of its inverse. Those for an ordinary block are kept."""
    usual = 2 * _BLOCK_CHARACTERS
    powers, inverses = _kept_powers(usual) if count <= usual else _first_powers(count)
    return powers[:count], inverses[:count]


def _first_powers(count: int) -> list[IntArray]:
    return [np.cumprod(np.full(count, base, np.uint64)) for base in (_BASE, _INVERSE_BASE)]


_kept_powers = cache(_first_powers)


def _scattered(hashes: IntArray) -> IntArray:
    return (hashes ^ (hashes >> np.uint64(32))) * np.uint64(_SCATTER)


@cache
def _known_roles() -> IntArray:
    """By code point. Each is looked up when it is first met."""
    return np.zeros(0x110000, np.uint8)


def _roles(points: IntArray) -> IntArray:
    known = _known_roles()
    if (roles := known.take(points)).all():
        return roles
    new = np.unique(points[roles == _UNKNOWN])
    known[new] = list(map(_role, new.tolist()))
    return known.take(points)


def _role(point: int) -> int:
    """A code point that Unicode has yet to assign is most likely a new emoji, and so a sign."""
    category = unicodedata.category(character := chr(point))
    if category[0] == "Z" or category in ("Cc", "Cf"):
        return _SPACE
    if category[0] not in "LMN":
        return _SIGN
    wide = unicodedata.east_asian_width(character) == "W"
    return _UNSPACED if wide or any(point in script for script in _UNSPACED_SCRIPTS) else _LETTER
