"""The slow lane's second look at an ICU risk, with the text, image and agents that a site has fused."""
