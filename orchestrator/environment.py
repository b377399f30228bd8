"""Variables that the libraries read as they are imported. The user's own values win."""

import os

DEFAULTS = {
    # Nothing leaves the machine but the downloads that the user asked for.
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_ERROR_REPORTING": "false",
    # By default a call to a dead server blocks for minutes, and a retried one may create two runs.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    # The ledger does the work of Tune's loggers, snapshots and signal handler.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the searcher keeps to the cluster's capacity itself
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    # Under `uv run`, Ray would upload the working folder, and install it again for the workers.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


def set_defaults() -> None:
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)


def for_trials() -> dict[str, str]:
    """Return a trial's variables. Its own MLflow calls get the usual timeouts, retries and
    output."""
    ours = ("MLFLOW_HTTP_", "MLFLOW_LOGGING_", "MLFLOW_SUPPRESS_", "TUNE_")
    kept = {
        k: v for k, v in os.environ.items() if not (k.startswith(ours) and DEFAULTS.get(k) == v)
    }
    # An idle OpenMP thread spins 300,000 times by default. On busy cores, that keeps the thread
    # that it waits for from running.
    if "OMP_WAIT_POLICY" not in kept:
        kept.setdefault("GOMP_SPINCOUNT", "1000")
    # A script that calls wandb.init needs no account, and its log can be read as it trains.
    kept = {"WANDB_MODE": "offline", "WANDB_X_TRANSACTION_LOG_FLUSH_INTERVAL": "1"} | kept
    # Sets have the same order on every worker, output is not held back, and a crash shows a stack.
    return {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"} | kept
