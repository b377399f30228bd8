"""A trainable that does nothing, so that all the time is the orchestrator's."""

from collections.abc import Iterator


def train(config: dict[str, float], seed: int) -> Iterator[dict[str, float]]:
    if config.get("torch"):
        import torch  # noqa: F401
    for _ in range(int(config.get("updates", 1))):
        yield {"val/overall": config["x"], "heldout/overall": config["x"]}
