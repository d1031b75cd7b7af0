"""The terms of the analysis: worlds, conditions, values and facts. Data only."""
