"""`nodegate demo`: a throwaway node with real pods, in network namespaces."""
