from tests.orchestrator.repositories import repository  # noqa: F401
from tests.projects import mlflow_server, project, s3_server, sweep  # noqa: F401
