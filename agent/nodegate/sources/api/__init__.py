"""Lists and watches of the API server, and the client that all writes use."""
