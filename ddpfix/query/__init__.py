"""What rules may ask about the run of one root. Nothing here changes its facts."""
