"""All that derives from the rule model in `model.policy`: verdicts, explanations, the matrix and nftables chains."""
