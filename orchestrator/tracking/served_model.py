"""The script that MLflow runs to load an exported model. It is copied, not imported."""

from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from trainables.exported import Model


class ServedModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self.model = Model.load(context.artifacts["export"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """A frame's texts are in the columns that the task was trained on, or its only ones."""
        params = params or {}
        task = self.model.task(params.get("task") or None)
        if isinstance(model_input, dict):  # as {"inputs": {"sentence": [...]}} arrives
            model_input = pd.DataFrame(
                {k: np.atleast_1d(v).tolist() for k, v in model_input.items()}
            )
        elif isinstance(model_input, list) and model_input and isinstance(model_input[0], dict):
            model_input = pd.DataFrame(model_input)
        if isinstance(model_input, pd.DataFrame):
            names = [name for name in task.text if isinstance(name, str) and name in model_input]
            model_input = model_input[names] if len(names) == len(task.text) else model_input
        return self.model.predict(model_input, task.name, params.get("probabilities", False))


set_model(ServedModel())
