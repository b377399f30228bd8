"""A script that is started again either continues from files of its own, or begins anew. This
keeps as many of its earlier updates as still count."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Message = Mapping[str, Any]
POSITIONS = ("progress", "step", "epoch")  # keys that say how far training has come


class History:
    def __init__(self, file: Path, saved_in: Sequence[Path]) -> None:
        self.file = file
        self.has_saved = any(next(folder.glob("*"), None) for folder in saved_in)
        self.earlier: list[Message] | None = []
        if file.exists():
            self.earlier = [json.loads(line) for line in file.read_text().split("\n")[:-1]]

    def add(self, message: Message) -> list[Message]:
        """The messages to pass on: this one, and before the first, the earlier ones that count."""
        messages, mode = [message], "a"
        if self.earlier is not None:
            messages, mode = [*_before(self.earlier, message, self.has_saved), message], "w"
            self.earlier = None
            self.file.parent.mkdir(parents=True, exist_ok=True)
        with self.file.open(mode) as file:
            file.writelines(json.dumps(each) + "\n" for each in messages)
        return messages

    def finish(self) -> list[Message]:
        """For a script that found its work done, and said nothing."""
        return (self.earlier or []) * self.has_saved


def _before(earlier: list[Message], first: Message, has_saved: bool) -> list[Message]:
    if key := next((key for key in POSITIONS if key in first), None):
        repeated = (
            key in old and old.get("stage") == first.get("stage") and old[key] >= first[key]
            for old in earlier
        )
    else:
        repeated = (old == first or not has_saved for old in earlier)
    return earlier[: next((at for at, is_repeated in enumerate(repeated) if is_repeated), None)]
