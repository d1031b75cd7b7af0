"""What several rules need: weighing evidence, telling a trace, and building fixes."""
