"""The whole pipeline on drawn scenes, under a model name of its own."""

from collections.abc import Iterator

import httpx

from raycap.jobs.scenes import write_scenes
from raycap.models.decoder import DecoderConfig
from raycap.pipelines import cluster, settings
from raycap.pipelines.index.store import Index
from raycap.pipelines.ports import free_ports
from raycap.pipelines.recipes import Recipe
from raycap.pipelines.run import run
from raycap.serve.access import client_headers
from raycap.serve.following import Source
from raycap.serve.server import serving

MODEL_NAME = "raycap-demo"
RECIPE = Recipe(
    name="demo",
    encoder="clip-resnet50",
    decoder=DecoderConfig("attention", "lstm", hidden=128, embedding=64),
    learning_rate=1e-2,
    epochs=6,
    batch_size=16,
)
_REQUESTS = 6


def demo() -> Iterator[str]:
    """Gives its report, line by line."""
    folder = settings.home() / "demo"
    unseen = write_scenes(folder, train=400, held_out=48)
    with cluster.connect():
        result = run([folder], [RECIPE], MODEL_NAME)
        model = result["models"][RECIPE.name]
        server = serving(Source(model), Index.named(MODEL_NAME), free_ports(1)[0])
        with server as (url, _), httpx.Client(headers=client_headers(), trust_env=False) as http:
            yield f"\nScenes of kinds that the model never saw, sent to {url}/v1/caption:\n"
            for path in list(unseen)[:_REQUESTS]:
                answer = http.post(f"{url}/v1/caption", content=path.read_bytes(), timeout=60)
                yield f"  drawn:  {unseen[path].captions[0]}"
                yield f"  answer: {answer.raise_for_status().json()['caption']}\n"
            wanted = unseen[path].captions[0]
            found = http.get(f"{url}/v1/search", params={"q": wanted, "top": 1}, timeout=60)
            (hit,) = found.raise_for_status().json()["results"]
            yield f"  search: {wanted}"
            yield f"  found:  {hit['image']}, drawn as: {hit['references'][0]}\n"
    scores = result["scores"][RECIPE.name]
    yield f"On all {len(unseen)} such scenes: BLEU-4 {scores['bleu_4']:.1f}.\n"
    yield "Try next:"
    yield f"  raycap caption '{path}' --model {model}"
    yield f"  raycap search 'a red circle' --index {MODEL_NAME}"
    yield "  raycap run YOUR_DATA --serve    # a folder in the COCO or Flickr8k layout"
