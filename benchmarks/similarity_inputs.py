"""Texts with planted near-copies, and clustered vectors, with their right answers."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

_ROWS_PER_GROUP = 12_500
_FILES = 8
ALPHABETS = {"ASCII": (ord("a"), 26), "Cyrillic": (0x430, 32), "Chinese": (0x4E00, 3000)}


@dataclass(frozen=True)
class Corpus:
    """A tenth of the rows are copies of another row, with up to `edits` words replaced."""

    name: str
    rows: int
    alphabet: str = "ASCII"
    words: int = 200
    edits: int = 10
    common: int = 0  # how many of the words come from a list of only twenty
    ngram: int = 3
    threshold: float = 0.8

    @property
    def tokenize(self) -> Callable[[str], list[str]]:
        """The fastest way in Python that is right for these texts."""
        return list if self.alphabet == "Chinese" else lambda text: text.lower().split()

    def shingles(self, text: str) -> list[str]:
        tokens = self.tokenize(text)
        return (
            tokens
            if self.ngram == 1
            else list(map(" ".join, zip(*(tokens[at:] for at in range(self.ngram)), strict=False)))
        )

    def similarity(self, one: str, other: str) -> float:
        a, b = set(self.shingles(one)), set(self.shingles(other))
        common = len(a & b)
        return common / (len(a) + len(b) - common)

    def write(self, path: str, seed: int) -> None:
        random = np.random.default_rng(seed)
        words, sources = self._words(random)
        first, letters = ALPHABETS[self.alphabet]
        lengths = random.integers(*((1, 3) if self.alphabet == "Chinese" else (2, 10)), words.max() + 1)
        vocabulary = pa.array(["".join(map(chr, first + random.integers(0, letters, n))) for n in lengths])

        def texts(rows: np.ndarray) -> pa.Array:
            lists = pa.ListArray.from_arrays(
                np.arange(len(rows) + 1) * self.words, vocabulary.take(words[rows].ravel())
            )
            return pc.binary_join(lists, "" if self.alphabet == "Chinese" else " ")

        Path(path, "rows").mkdir(parents=True)
        for number, ids in enumerate(np.array_split(random.permutation(self.rows), _FILES)):
            table = pa.table({"id": ids, "text": texts(ids)})
            pq.write_table(table, f"{path}/rows/{number}.parquet", row_group_size=_ROWS_PER_GROUP)
        copies = np.arange(self.rows - len(sources), self.rows)
        exact = list(map(self.similarity, texts(sources).to_pylist(), texts(copies).to_pylist()))
        np.save(f"{path}/planted.npy", np.column_stack([sources, copies])[np.array(exact) >= self.threshold])

    def judge(self, path: str, found: np.ndarray) -> str:
        """Return the recall of the planted pairs, and the precision by Python's sets."""
        planted, pairs = (set(map(tuple, it.tolist())) for it in (np.load(f"{path}/planted.npy"), found))
        others = list(pairs - planted)
        wanted = pc.field("id").isin(np.unique(np.array(others, np.int64)))
        text = (
            dict(zip(*ds.dataset(f"{path}/rows").to_table(filter=wanted).to_pydict().values(), strict=True))
            if others
            else {}
        )
        false = sum(self.similarity(text[a], text[b]) < self.threshold for a, b in others)
        return f"recall {len(pairs & planted) / len(planted):.4f}, precision {1 - false / len(pairs):.4f}"

    def _words(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        def draw(vocabulary: int, shape: tuple[int, int]) -> np.ndarray:
            weights = np.cumsum(1 / (np.arange(vocabulary) + 3.7))  # Zipf and Mandelbrot's law for English
            urn = np.searchsorted(weights, np.linspace(0, weights[-1], 1 << 22, endpoint=False)).astype(
                np.uint16
            )
            return urn[random.integers(0, len(urn), shape, np.int32)]

        words = draw(50_000, (self.rows, self.words))
        words[:, : self.common] = draw(20, (self.rows, self.common))
        count = self.rows // 10
        sources = random.choice(self.rows - count, count, replace=False)
        is_edited = random.random((count, self.words)).argsort() < random.integers(
            0, self.edits + 1, (count, 1)
        )
        words[-count:] = np.where(is_edited, draw(50_000, (count, self.words)), words[sources])
        return words, sources


def clustered_vectors(rows: int, width: int, seed: int) -> np.ndarray:
    """Return points that, like embeddings, lie in overlapping clusters near a space of few dimensions."""
    random = np.random.default_rng(seed)
    latent = 1.5 * random.normal(size=(200, 16))[random.integers(0, 200, rows)] + random.normal(
        size=(rows, 16)
    )
    return latent @ np.linalg.qr(random.normal(size=(width, 16)))[0].T + 0.1 * random.normal(
        size=(rows, width)
    )


def write_vectors(path: str, matrix: np.ndarray) -> None:
    Path(path).mkdir(parents=True)
    for number, ids in enumerate(np.array_split(np.arange(len(matrix)), _FILES)):
        lists = pa.ListArray.from_arrays(np.arange(len(ids) + 1) * matrix.shape[1], matrix[ids].ravel())
        pq.write_table(pa.table({"id": ids, "x": lists}), f"{path}/{number}.parquet")
