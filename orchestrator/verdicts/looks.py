"""When a sweep looks at its results, and how much of the error rate each look may use.

The shares were found by simulating paired t-tests. docs/statistics.md has the method.
"""

from dataclasses import dataclass

from orchestrator.spec.model import USUAL_SEEDS

USUAL_SHARE = 0.4  # three looks at this share of 5% err in 5% together
SETTLING = (*USUAL_SEEDS, 20, 32, 50, 80, 125, 200, 320, 500, 1000)
SETTLING_SHARE = 0.21  # of each look up to LONG seeds; later ones get less and less
LONG = 32
UNPLANNED_SHARE = 0.2  # a look between two planned ones gets this part of the next one's share


@dataclass(frozen=True)
class Looks:
    first: int  # seeds
    last: int
    margin: float = 0.0  # while settling, the largest difference that does not matter

    def after(self, seeds: int) -> int:
        """Return the number of seeds at the next look, or at the last if none is left."""
        planned = (look for look in SETTLING if look > seeds)
        return self.first if seeds < self.first else min(next(planned, self.last), self.last)

    def share(self, seeds: int) -> float:
        """Return the share of the error rate for a look at this many seeds.

        While settling, it does not depend on `last`. So the limit may be raised, or lowered until
        a look gives a verdict, and the error rate still holds.
        """
        if not self.margin:
            return 1.0 if self.first == self.last else USUAL_SHARE
        planned = next((look for look in SETTLING if look >= seeds), seeds)
        share = SETTLING_SHARE * min(1, LONG / planned) ** 3
        return share if seeds == planned else UNPLANNED_SHARE * share
