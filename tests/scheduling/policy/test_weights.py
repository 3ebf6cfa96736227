from hypothesis import given, settings
from hypothesis import strategies as st

from scheduling.policy.wanted import Machine
from scheduling.policy.weights import UNITS_PER_GPU, weights_of

machines = st.builds(
    Machine,
    st.just("n"),
    st.just("h100"),
    st.integers(1, 16),
    st.integers(4, 512),
    st.integers(8000, 8_000_000),
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(machines, min_size=1, max_size=3))
def test_a_whole_node_never_counts_as_more_than_its_gpus(nodes):
    weights = weights_of(nodes)
    assert [weights.units(n.gpus, n.cpus, n.memory_mb) for n in nodes] == [
        n.gpus * UNITS_PER_GPU for n in nodes
    ]
    assert weights.units(0, 1, 0) > 0
    assert float(f"{weights.per_gib:g}") == weights.per_gib
