"""One more node for a cluster on loopback, which `ray start` would not stay on: `python node.py ADDRESS`."""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
size = {"num_cpus": 1, "object_store_memory": 2**27}
node = Node(RayParams(gcs_address=sys.argv[1], node_ip_address="127.0.0.1", **ports, **size), head=False)
print(node.node_id, flush=True)
signal.pause()
