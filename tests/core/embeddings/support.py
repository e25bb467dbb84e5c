"""Texts with known topics."""

import numpy as np


def topical_texts(documents, topics, words, length, seed=0):
    """Document d has topic d % topics. Half of its words are `w{i}` with i % topics equal to that."""
    random = np.random.default_rng(seed)
    own = random.integers(words // topics, size=(documents, length)) * topics
    own += np.arange(documents)[:, None] % topics
    chosen = np.where(random.random(own.shape) < 0.5, own, random.integers(words, size=own.shape))
    return [" ".join(f"w{word}" for word in row) for row in chosen]
