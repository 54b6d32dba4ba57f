"""The differential as people meet it: a report, a conversation and a card."""
