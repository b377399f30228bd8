"""What a running sweep tells whoever shows its progress."""

from collections.abc import Collection

from orchestrator.execution.shared_work import SharedJobs
from orchestrator.search.study_state import StudyState


class Display:
    """Shows nothing. cli/progress.py has the display for a terminal."""

    def __init__(self, studies: Collection[StudyState], metric: str) -> None:
        self.studies, self.metric = studies, metric

    def update(self, jobs: SharedJobs, slots: int, notes: dict[str, str]) -> None:
        """Called often, with the number of trials that run at once, and what they have noted."""

    def close(self) -> None:
        """Called when no more trials will run."""
