"""chartside differential"""

from cds_service.cli.differential.complaint import command

__all__ = ["command"]
