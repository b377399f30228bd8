"""The spec's `table` key, which shapes table.md and table.tex and changes no result."""

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from trainables.errors import suggest
from trainables.keys import lineage
from trainables.validation import must_be

AVERAGE, WINS = "average", "wins"  # the columns that sum up a row over the groups


class TableStyle(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, use_attribute_docstrings=True
    )

    names: dict[str, str] = {}
    """What to print for an arm, group, metric or factor."""
    columns: list[str] = []
    """The metrics and groups to show, in order."""
    digits: int | None = Field(default=None, ge=0, le=8)
    """Digits after the point. By default as many as the intervals call for."""
    percent: bool = False
    """Multiply fractions, such as accuracy, by 100."""
    spread: Literal["interval", "sd", "none"] = "interval"
    """What follows a mean: its 95% interval, or the standard deviation over seeds."""
    factors: Annotated[bool | list[str], must_be("true, false or a list of settings")] = False
    """Settings that get a column of ticks and crosses. true means the ablated keys."""

    def mistakes(
        self,
        *,
        rows: Collection[str],
        settings: Collection[str],
        ablated: Collection[str],
        groups: Mapping[str, Mapping[str, str]],
        metrics: Collection[str] | None,
    ) -> Iterator[tuple[str, str]]:
        """Yield a key and a message for each name in the style that the sweep lacks.

        `groups` has the names of each group's values, by key. `metrics` is None until a user's
        trainable has run, and any name may then be a metric.
        """
        if self.factors is True and not ablated:
            yield "table.factors", "table.factors: nothing is ablated, so list the settings."
        keys = list(dict.fromkeys(key for setting in settings for key in lineage(setting)))
        factors = self.factors if isinstance(self.factors, list) else []
        for key in (key for key in factors if any(key in values for values in groups.values())):
            yield (
                "table.factors",
                f'table.factors: "{key}" varies with the group, not with the row.',
            )
        checks = [("factors", factors, keys)]
        if metrics is not None:
            columns = [*groups, *metrics, *([AVERAGE, WINS] if groups else [])]
            of_groups = [name for own in groups.values() for pair in own.items() for name in pair]
            checks += [("columns", self.columns, columns)]
            checks += [("names", [*self.names], [*rows, *columns, *keys, *of_groups, "arm"])]
        for key, written, known in checks:
            for name in (name for name in written if name not in known):
                message = f'table.{key}: this sweep has no "{name}". {suggest(name, known)}'
                yield f"table.{key}", message
