"""The paper's ten claims, tested by fixed rules. docs/findings.md states them."""
