"""The publish stage: from results to the summary, charts and figures."""
