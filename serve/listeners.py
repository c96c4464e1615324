"""Where Ray Serve listens. It has no public way to ask, or to say it for a replica."""

from typing import Any

import ray
from ray._common.network_utils import build_address
from ray._common.tls_utils import add_port_to_grpc_server
from ray.serve._private import replica
from ray.serve.context import _get_global_client

from raycap.serve.access import Access


def proxy_address() -> tuple[str, int] | None:
    """The host and port that Ray Serve was started with, if it has been."""
    client = _get_global_client(False) if ray.is_initialized() else None
    return (client.http_config.host or "", client.http_config.port) if client else None


def check_proxy(access: Access) -> None:
    if address := proxy_address():
        access.check_host(address[0])


def listen_on_the_nodes_address() -> None:
    """Call while a replica is constructed. Ray Serve then opens a gRPC port for other replicas,
    which would be on every address even where Ray itself stays on loopback."""

    def add_port(server: Any, _: str) -> Any:
        return add_port_to_grpc_server(server, build_address(ray.util.get_node_ip_address(), 0))

    vars(replica)["add_port_to_grpc_server"] = add_port
