from tests.projects import project, sweep  # noqa: F401
