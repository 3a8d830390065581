"""The random choices that a generated model is made of."""

import random
from collections.abc import Collection
from typing import Any
from xml.etree.ElementTree import Element, SubElement

Attributes = dict[str, Any]


class Draws(random.Random):
    """Seeded choices. A model uses only some features, so that a fault is quick to narrow down."""

    def __init__(self, seed: int, without: Collection[str] = ()) -> None:
        super().__init__(seed)
        self.model_seed, self.without = seed, without
        self.used: set[str] = set()

    def has(self, feature: str, chance: float = 0.3) -> bool:
        """Whether the model has a feature. Every call for it gives the same answer."""
        drawn = random.Random(f"{self.model_seed} {feature}").random() < chance
        if drawn and feature not in self.without:
            self.used.add(feature)
        return feature in self.used

    def sometimes(self, feature: str, chance: float = 0.3) -> bool:
        """Holds at about half the places, in a model that has the feature."""
        return self.random() < 0.5 and self.has(feature, chance)

    def some(self, **attributes: Any) -> Attributes:
        """A few of these attributes, each of which counts as a feature."""
        return {name: value for name, value in attributes.items() if self.sometimes(name)}

    def vector(self, reach: float, size: int = 3) -> list[float]:
        return [self.uniform(-reach, reach) for _ in range(size)]

    def between(self, low: float, high: float, size: int) -> list[float]:
        return [self.uniform(low, high) for _ in range(size)]

    def interval(self, reach: float) -> list[float]:
        return [-self.uniform(0.1, 1) * reach, self.uniform(0.1, 1) * reach]

    def softness(self, suffix: str = "") -> Attributes:
        """`solref` and `solimp`, as a time constant or as a stiffness."""
        standard = [self.uniform(0.003, 0.05), self.uniform(0.6, 1.5)]
        direct = [-self.uniform(500, 5000), -self.uniform(20, 100)]
        solimp = [self.choice([0, 0.5, 0.9]), self.uniform(0.9, 0.99), self.uniform(0.001, 0.05)]
        solimp += [self.uniform(0.2, 0.8), self.choice([1, 2, 3.5])]
        solref = direct if self.sometimes("direct_solref") else standard
        return self.some(**{f"solref{suffix}": solref, f"solimp{suffix}": solimp})

    def inertia_tensor(self) -> list[float]:
        """xx, yy, zz, xy, xz and yz."""
        return self.between(0.012, 0.018, 3) + self.vector(0.001)


def add(parent: Element, tag: str, /, **attributes: Any) -> Element:
    return SubElement(parent, tag, {name: as_text(value) for name, value in attributes.items()})


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(as_text, value))
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.4g}" if isinstance(value, float) else str(value)
