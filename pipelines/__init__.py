"""Data sets, storage, features, training, evaluation and the registry."""

import os

from raycap.models.hub import HubFile
from raycap.pipelines.weights import StoredWeights

# Libraries read these as they are imported, so they are set before any module here can do that.
for _name, _value in {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}.items():
    os.environ.setdefault(_name, _value)

HubFile.mirror = StoredWeights()
