"""The HTTP service."""

import threading

from raycap.jobs import terminal
from raycap.jobs.commands.options import PORT, Beam, IndexName, Model, ModelName, Port
from raycap.pipelines.settings import MODEL_NAME


def serve(
    model: Model = None,
    index: IndexName = None,
    beam: Beam = None,
    port: Port = PORT,
    model_name: ModelName = MODEL_NAME,
) -> None:
    """Serve a model over HTTP until interrupted."""
    from raycap.pipelines.catalogue import load_model
    from raycap.pipelines.index.store import Index
    from raycap.serve.deployment import serving

    chosen = load_model(model, model_name, beam=beam)
    with serving(chosen, Index.named(index or model_name), port) as url:
        terminal.tell(f"Serving {chosen.name} at {url} until Ctrl-C. Try:")
        terminal.tell(f"  curl --data-binary @photo.jpg {url}/v1/caption")
        terminal.tell(f"  curl '{url}/v1/search?q=a+dog+in+the+snow'")
        threading.Event().wait()
