"""An abstract interpreter for training programs. It records facts, and knows no rule.

Start with `roots`, which chooses what to run. `statements`, `expressions`, `attributes` and `calls` are the
interpreter, and call each other. `conditions` and `values` are its terms, and `facts` is what it leaves behind.
"""
