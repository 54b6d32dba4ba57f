"""chartside monitor"""

from cds_service.cli.monitor.report import command

__all__ = ["command"]
