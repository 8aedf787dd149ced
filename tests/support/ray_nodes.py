"""The script behind `ray_cluster.Cluster`, which sets the variables that keep it on loopback."""

import json
import os
import sys

import psutil
from ray.cluster_utils import Cluster

if __name__ == "__main__":
    assert os.environ["RAY_USAGE_STATS_REPORT_URL"].startswith("http://127.0.0.1:")
    quick_verdicts = {
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 500,
        "health_check_failure_threshold": 4,
    }
    cluster, nodes = Cluster(), []
    gpus, *cpus_of_nodes = map(int, sys.argv[1:])
    for cpus in cpus_of_nodes:
        head = {"include_dashboard": False, "no_monitor": True, "_system_config": quick_verdicts}
        own = {"num_cpus": cpus, "node_ip_address": "127.0.0.1", "resources": {"TPU": 0}}
        nodes.append(cluster.add_node(num_gpus=gpus, **own, **({} if nodes else head)))
    print(json.dumps([cluster.address, *(node.node_id for node in nodes)]), flush=True)
    for _ in sys.stdin:
        node = nodes.pop()
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        for process in raylet.children(recursive=True)[::-1] + [raylet]:  # noqa: RUF005
            process.kill()
        cluster.remove_node(node, allow_graceful=False)
        print("lost", flush=True)
    cluster.shutdown()
