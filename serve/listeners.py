"""Keeps a replica's own port off the network where Ray itself stays on loopback."""

from typing import Any

import ray
from ray._common.network_utils import build_address
from ray._common.tls_utils import add_port_to_grpc_server
from ray.serve._private import replica


def listen_on_the_nodes_address() -> None:
    """Call while a replica is constructed. Ray Serve then opens a gRPC port for other replicas,
    on every address, and has no setting for that."""

    def add_port(server: Any, _: str) -> Any:
        return add_port_to_grpc_server(server, build_address(ray.util.get_node_ip_address(), 0))

    vars(replica)["add_port_to_grpc_server"] = add_port
