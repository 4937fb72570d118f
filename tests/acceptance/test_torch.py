import socket

import pytest

from celery_allot import gang

pytestmark = [pytest.mark.torch, pytest.mark.timeout(300)]


def test_gangs_all_reduce_over_gloo_with_nothing_but_the_variables_they_are_given(allot_cluster):
    hosts = {host: {"cpu": 2} for host in "abc"}
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    cluster = allot_cluster(
        "tests.support.training:app", hosts, env={"GLOO_SOCKET_IFNAME": loopback}
    )
    all_reduce = cluster.app.tasks["training.all_reduce"]

    # Two run side by side, and the third reuses their processes.
    results = {n: gang(all_reduce.s(n * rank) for rank in (1, 2, 3)).delay() for n in (1, 10, 100)}

    for n, result in results.items():
        assert sorted(result.get(timeout=120)) == [[host, [6 * n, 3]] for host in hosts]
