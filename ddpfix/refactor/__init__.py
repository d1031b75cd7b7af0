"""Building fixes, and showing that they are safe."""
