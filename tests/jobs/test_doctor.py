import json

from support.command import raycap


def test_each_broken_part_is_named_with_its_remedy(home, tmp_path):
    done = raycap(
        *("doctor", "--json"),
        status=1,
        RAY_ADDRESS="127.0.0.1:9",
        RAYCAP_STORAGE=str(tmp_path / "home" / "raycap.log" / "under a file"),
        MLFLOW_TRACKING_URI="http://me:hunter2@127.0.0.1:9",
        HF_HUB_CACHE=str(tmp_path),
        HF_ENDPOINT="http://127.0.0.1:9",
        HF_HUB_ETAG_TIMEOUT="1500000000",
        PATH="",
    )
    found = {finding["part"]: finding for finding in json.loads(done.stdout)}
    for part, state, remedy in [
        ("Ray", "failed", "RAY_ADDRESS"),
        ("Storage", "failed", "RAYCAP_STORAGE"),
        ("MLflow", "failed", "MLFLOW_TRACKING_URI"),
        ("Weights", "warning", "Copy open_clip_model.safetensors"),
        ("Java", "warning", "Install"),
    ]:
        assert (found[part]["state"], remedy in found[part]["detail"]) == (state, True), found[part]
    assert "hunter2" not in done.stdout + done.stderr
