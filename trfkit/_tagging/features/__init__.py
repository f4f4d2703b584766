"""From tokens to rows of numbered attributes. `source.py` says how to add a kind."""
