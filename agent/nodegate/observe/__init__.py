"""What the agent tells people: status, metrics, dropped packets, probes and the doctor's checks."""
