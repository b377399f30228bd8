"""What Ray's autoscaler says of a cluster. Its two versions say it in different places."""

import re

from orchestrator.cluster.ray_internals import node_types_of_autoscaler_1, status_of_autoscaler_2


def can_grow() -> bool:
    """True until the cluster is known to be fixed: the autoscaler may start after the sweep.

    A fixed cluster runs an autoscaler too, which only watches. Version 1 then makes up a type
    `node_<id>` for each node, and under version 2 no node has an instance behind it.
    """
    if status := status_of_autoscaler_2():
        return any(node.instance_id for node in status.cluster_resource_state.node_states)
    types = node_types_of_autoscaler_1()
    return not types or not all(re.fullmatch(r"node_[0-9a-f]{56}", name) for name in types)


def declines(resources: dict[str, float]) -> bool:
    """Whether it has found that no node that it may add has these. Only version 2 tells."""
    status = status_of_autoscaler_2()
    declined = status.autoscaling_state.infeasible_gang_resource_requests if status else ()
    bundles = (dict(each.resources_bundle) for gang in declined for each in gang.requests)
    return {name: amount for name, amount in resources.items() if amount} in bundles
