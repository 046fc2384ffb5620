"""The fit loop, exploration, evaluation and callbacks."""
