"""When a sweep that is settling looks at its results, and how much error each look may spend."""

from dataclasses import dataclass

FIRST_LOOKS = (4, 6, 9, 14, 20)  # in rounds; each later look comes after half as many again
SPENDING_POWER = 1.5  # above 1, which saves most of the error rate for the later looks


@dataclass(frozen=True)
class RoundPlan:
    margin: float  # the largest difference that does not matter
    looks: tuple[int, ...]  # the numbers of rounds after which an arm may stop

    @classmethod
    def of(cls, margin: float, max_rounds: int, min_rounds: int = 0) -> "RoundPlan":
        usual = list(FIRST_LOOKS)
        while usual[-1] < max_rounds:
            usual.append(usual[-1] * 3 // 2)
        first = min(max(usual[0], min_rounds), max_rounds)
        looks = {first, max_rounds, *(look for look in usual if first < look < max_rounds)}
        return cls(margin, tuple(sorted(looks)))

    def after(self, rounds: int) -> int:
        """The next look, or the last."""
        return next((look for look in self.looks if look > rounds), self.looks[-1])

    def share(self, rounds: int) -> float:
        """The share of the error rate that the look at `rounds` may spend (Kim and DeMets 1987).

        The shares sum to 1. Up to 20 rounds, a look's share does not depend on `max_rounds`,
        except that the last look gets all that is left.
        """
        horizon = max(self.looks[-1], FIRST_LOOKS[-1])
        spent = [0, *((look / horizon) ** SPENDING_POWER for look in self.looks[:-1]), 1]
        index = self.looks.index(self.after(rounds - 1))
        return spent[index + 1] - spent[index]
