from tests.projects import mlflow_server, project, s3_server, sweep  # noqa: F401
