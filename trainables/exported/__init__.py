"""A trained model as a folder that stands alone: writing it, loading it, and scoring files."""

from trainables.exported.files import predict_file
from trainables.exported.model import Model
from trainables.exported.writing import Trained, export_model, export_models

# A logged MLflow model carries the trainables package, and needs these to predict.
PACKAGES = (
    "filelock",
    "numpy",
    "pandas",
    "platformdirs",
    "pydantic",
    "safetensors",
    "torch",
    "transformers",
)

__all__ = ["Model", "Trained", "export_model", "export_models", "predict_file"]
