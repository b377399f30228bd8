import pytest

from orchestrator.cluster.placement import Node, Share, choose_share, slots
from orchestrator.spec.model import Spec

GIB = 2**30


@pytest.mark.parametrize(
    ("spec", "nodes", "wish", "trials", "share", "at_once"),
    [
        ({}, [Node(8)], 1, 50, Share(1, 0), 8),
        ({}, [Node(8)], 1, 2, Share(4, 0), 2),
        ({"max_concurrent": 1}, [Node(8)], 1, 50, Share(8, 0), 1),
        ({}, [Node(16, memory=12 * GIB)], 1, 50, Share(4, 0), 4),
        ({}, [Node(4), Node(16, 2)], 1, 50, Share(8, 1), 2),
        ({}, [Node(2, 1)], 0.25, 50, Share(0.5, 0.25), 4),
        ({}, [Node(4, 1)], 0, 50, Share(1, 0), 4),
        ({"resources": {"gpu": 0.4}}, [Node(8, 2)], 1, 50, Share(2, 0.4), 4),
        ({"resources": {"gpu": 1}}, [Node(8)], 1, 50, Share(1, 1), 0),
        ({"resources": {"cpu": 6}}, [Node(4), Node(4)], 1, 50, Share(6, 0), 0),
    ],
)
def test_the_cluster_is_divided_among_the_trials(spec, nodes, wish, trials, share, at_once):
    assert (
        choose_share(Spec.model_validate({"name": "s"} | spec), nodes, wish, 3 * GIB, trials)
        == share
    )
    assert slots(share, nodes) == at_once
