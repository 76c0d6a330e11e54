"""The API server: credentials, requests, list and watch, Leases and events."""
