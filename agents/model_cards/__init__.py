"""Model cards: words from words/*.toml, and every figure from the model's own file."""
