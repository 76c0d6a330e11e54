"""Where objects come from: the API server, or a folder of manifests."""
