"""A virtual IP on a layer-2 network: the packets that the agent sends, and the rules that answer without it."""
