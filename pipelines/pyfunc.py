"""The captioner as an MLflow model: a column of image bytes in; caption, score and error out."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from raycap.models.bundle import Bundle
from raycap.models.captioner import Captioner, as_row

BUNDLE = "artifacts/bundle"  # within a saved model

# MLflow stores this script rather than a pickle. Registered models rely on the name it imports.
_SCRIPT = """\
from mlflow.models import set_model

from raycap.pipelines.pyfunc import CaptionModel

set_model(CaptionModel())
"""
_SIGNATURE = ModelSignature(
    inputs=Schema([ColSpec("binary", "image")]),
    outputs=Schema(
        [
            ColSpec("string", "caption", required=False),
            ColSpec("double", "score", required=False),
            ColSpec("string", "error", required=False),
        ]
    ),
)
# Not raycap itself: pip would fetch whatever a package index has under that name.
_REQUIREMENTS = ("mlflow", "pillow", "safetensors", "timm", "torch", "torchvision")


class CaptionModel(mlflow.pyfunc.PythonModel):  # type: ignore[name-defined,misc]
    def load_context(self, context: Any) -> None:
        self.captioner = Captioner.load(context.artifacts["bundle"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        rows = map(as_row, self.captioner.caption(model_input["image"].tolist()))
        return pd.DataFrame(rows, model_input.index, ["caption", "score", "error"])


def save_model(bundle: Bundle, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bundle.save(Path(scratch, "bundle"))
        Path(scratch, "model.py").write_text(_SCRIPT)
        mlflow.pyfunc.save_model(
            folder,
            python_model=f"{scratch}/model.py",
            artifacts={"bundle": f"{scratch}/bundle"},
            signature=_SIGNATURE,
            pip_requirements=[f"{n}=={version(n).partition('+')[0]}" for n in _REQUIREMENTS],
        )
