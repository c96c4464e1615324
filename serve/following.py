"""Turns what the user asked to serve into releases: one, or one for each move of an alias."""

import logging
import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

from raycap.models.backbone import Backbone
from raycap.models.encoders import ENCODERS
from raycap.pipelines import catalogue, settings
from raycap.serve.keeper import Release

log = logging.getLogger(__name__)

POLL_SECONDS = 2
_RETRY_SECONDS = 10


@dataclass(frozen=True)
class Source:
    model: str | None = None
    model_name: str = settings.MODEL_NAME
    beam: int | None = None

    def follow(self, offer: Callable[[Release], None]) -> threading.Event:
        """Offer the model now, and its successors from a thread, until the event is set."""
        first, stopped = self._release(self.model), threading.Event()
        offer(first)
        if catalogue.follows_alias(self.model):
            arguments = first.version, offer, stopped
            threading.Thread(target=self._poll, args=arguments, daemon=True).start()
        return stopped

    def _poll(self, known: str, offer: Callable[[Release], None], stopped: threading.Event) -> None:
        fault = None
        while not stopped.wait(_RETRY_SECONDS if fault else POLL_SECONDS):
            try:
                version = catalogue.current_version(self.model, self.model_name)
                if version and version != known:
                    offer(self._release(version))
                    known = version
                fault = None
            except Exception as error:  # noqa: BLE001 - whatever the registry does, serving goes on
                if fault is not type(error):
                    log.warning("Can't follow the registry, so the model stays as it is: %s", error)
                fault = type(error)

    def _release(self, model: str | None) -> Release:
        version, bundle = catalogue.load_model(model, self.model_name, beam=self.beam)
        backbone = bundle.backbone
        backbone.fetch()
        if backbone.copy:  # a file that the replicas' machines may not have
            weights = ENCODERS[backbone.name].weights.checked(backbone.copy).read_bytes()
            bundle = replace(bundle, backbone=Backbone(backbone.name, weights))
        return Release(version, pickle.dumps(bundle))
