"""Teaching a small language model: curriculum learning of tool use, and a diagnosis adapter."""
