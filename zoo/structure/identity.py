"""Which of the zoo's networks a graph is, whatever its layers are called."""

from collections.abc import Mapping

from session.graph.ops.indexing import Pad, SamePad
from session.graph.ops.linear import Dense
from session.graph.symbol import Graph, Symbol
from zoo import catalog
from zoo.family import Family, Network
from zoo.structure.heads import find_head, logits_of
from zoo.structure.matching import passes_through, same_network


def _body_of(output: Symbol) -> Symbol:
    """All below the head, where that is one dense layer as in the zoo; otherwise the logits."""
    head = find_head(output)
    if head is None or not all(passes_through(node.op) for node in head.nodes[1:]):
        return logits_of(output)
    return head.features if isinstance(head.nodes[0].op, Dense) else logits_of(output)


def family_of(graph: Graph) -> Family | None:
    """The family whose blocks the graph is made of. It need not be one of the members."""
    return next((family for family in catalog.FAMILIES if family.blocks(graph)), None)


def networks_like(
    output: Symbol, networks: Mapping[str, Network] | None = None
) -> dict[str, dict[str, str]]:
    """Those of `networks` that have this body, each with the body's names for its parameters.

    Without `networks`, it looks among the zoo's members.
    """
    body = Graph.of(_body_of(output))
    family = family_of(body)
    if networks is None:
        networks = family.members if family else catalog.members()
    block_count = len(family.blocks(body)) if family else 0
    return {
        name: keys
        for name, network in networks.items()
        if network.block_count == block_count  # which spares building most of them
        and (keys := same_network(Graph.of(network.as_in(body).body()), body))
    }


def zoo_names(output: Symbol) -> tuple[str, ...]:
    """Every name under which the zoo has this network. Two libraries may have built the same."""
    return tuple(networks_like(output))


def pads_apart(graph: Graph) -> bool:
    """Whether it pads in layers of their own, as ports from TensorFlow do for an uneven border."""
    return any(isinstance(node.op, Pad | SamePad) for node in graph.nodes)


def eps_values(graph: Graph) -> set[float]:
    return {vars(node.op)["eps"] for node in graph.nodes if "gamma" in node.op.slots}
