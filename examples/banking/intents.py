"""A naive Bayes classifier of banking questions. It needs only the standard library."""

import csv
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

SMOOTHING = 0.1


def words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9']+", text.lower())


def words_and_pairs(text: str) -> list[str]:
    single = words(text)
    return single + [f"{first} {second}" for first, second in pairwise(single)]


FEATURES = {"v1": words, "v2": words_and_pairs}


class Classifier:
    def __init__(self, training_file: Path, features_of: Callable[[str], list[str]]) -> None:
        self._features_of = features_of
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        with training_file.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                counts[row["category"]].update(features_of(row["text"]))

        # For each feature, how much likelier each intent makes it than one it has never seen.
        self._gains: dict[str, dict[str, float]] = defaultdict(dict)
        for intent, seen in counts.items():
            for feature, count in seen.items():
                self._gains[feature][intent] = math.log(1 + count / SMOOTHING)
        self._unseen = {
            intent: -math.log(seen.total() / SMOOTHING + len(self._gains))
            for intent, seen in sorted(counts.items())
        }

    def intent_of(self, text: str) -> str:
        known = [self._gains[each] for each in self._features_of(text) if each in self._gains]
        scores = {intent: unseen * len(known) for intent, unseen in self._unseen.items()}
        for gains in known:
            for intent, gain in gains.items():
                scores[intent] += gain
        return max(scores, key=scores.__getitem__)
