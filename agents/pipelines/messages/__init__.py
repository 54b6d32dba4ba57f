"""From a patient's message to a plan and a draft reply, after MIRPF. See docs/agents/messages.md."""

from agents.pipelines.messages.answering import MOST_CHARACTERS, answer_message
from agents.pipelines.messages.parts import Report

__all__ = ["MOST_CHARACTERS", "Report", "answer_message"]
