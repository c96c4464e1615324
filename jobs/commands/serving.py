"""The HTTP service."""

import threading
from typing import Annotated

from typer import Option

from raycap.jobs import terminal
from raycap.jobs.commands.options import PORT, Beam, IndexName, Model, ModelName, Port
from raycap.pipelines.settings import MODEL_NAME


def serve(
    model: Model = None,
    index: IndexName = None,
    beam: Beam = None,
    port: Port = PORT,
    host: Annotated[str, Option(help="Any but loopback needs RAYCAP_API_KEY.")] = "127.0.0.1",
    min_replicas: Annotated[int, Option(min=1, help="Those that stay when it is idle.")] = 1,
    max_replicas: Annotated[int | None, Option(min=1, help="Default: as many as fit.")] = None,
    model_name: ModelName = MODEL_NAME,
) -> None:
    """Serve a model over HTTP until interrupted. An alias is followed as it moves."""
    from raycap.serve.access import KEY, Access, client_headers

    Access.from_environment().check_host(host)  # before the seconds that these imports take
    from raycap.pipelines.index.store import Index
    from raycap.serve.following import Source
    from raycap.serve.server import serving

    source, chosen = Source(model, model_name, beam), Index.named(index or model_name)
    with serving(source, chosen, port, host, min_replicas, max_replicas) as (url, version):
        curl = f'curl -H "Authorization: Bearer ${KEY}"' if client_headers() else "curl"
        terminal.tell(f"Serving {version} at {url} until Ctrl-C. Open it in a browser, or try:")
        terminal.tell(f"  {curl} --data-binary @photo.jpg {url}/v1/caption")
        terminal.tell(f"  {curl} '{url}/v1/search?q=a+dog+in+the+snow'")
        threading.Event().wait()
