"""Questions about any graph, answered from its structure and never from its names."""
