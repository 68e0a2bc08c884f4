"""One rule for each way in which threads synchronise. `rule.OrderingRule` says what a rule must do."""
