"""Alerts: one module for each family of rules, the rule file parser and the evaluator."""
