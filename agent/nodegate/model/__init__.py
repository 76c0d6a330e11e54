"""The cluster's objects as frozen values, what a policy means, and which pod owns each address."""
