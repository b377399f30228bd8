"""What MLflow accepts as a key or a value, and in one batch."""

import re

from trainables.digests import digest

MAX_KEY, MAX_VALUE, MAX_METRICS, MAX_PARAMS = 250, 5_000, 800, 50


def mlflow_key(key: str) -> str:
    """Within MLflow's alphabet, and not like a path that leaves its folder."""
    allowed = re.sub(r"[^\w\-. /]|^[./]|(?<=/)[./]|/$", "_", key)
    return (
        allowed
        if allowed == key and 0 < len(key) <= MAX_KEY
        else f"{allowed[:200]}_{digest(key)[:4]}"
    )
