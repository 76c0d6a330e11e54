"""LoadBalancer Services: who serves them, on which ports and addresses, and the rules that do it."""
