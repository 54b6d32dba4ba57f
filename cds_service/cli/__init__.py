"""The `chartside` command. A subcommand's module is imported only when it runs, so that --help is quick."""

import importlib
import io
import os
import sys
from typing import Any

import click

from cds_service.cli.options import config_option

_COMMANDS = {
    "ask": ("ask", "Have a language model work one chart up."),
    "assess": ("assess", "Review the charts in FHIR files."),
    "audit": ("audit", "Read, verify, export and erase the record of past runs."),
    "brain": ("brain", "Read brain volumes from FreeSurfer's aseg.stats."),
    "calc": ("calc", "Work out a clinical score or formula."),
    "calibrate": ("calibrate", "Refit a model's calibration on a site's own outcomes."),
    "codes": ("codes", "Find and map a site's local codes."),
    "db": ("db", "Upgrade, back up and encrypt the database."),
    "demo": ("demo", "Try Chartside on synthetic patients."),
    "differential": ("differential", "Rank what a complaint could be, and ask what to ask next."),
    "doctor": ("doctor", "Check the settings, the database, the workers and an EHR."),
    "evaluate": ("evaluate", "Measure a model, a strategy or a table of predictions."),
    "image": ("image", "Score chest radiographs in DICOM, PNG or JPEG files."),
    "import": ("importing", "Turn public data sets into FHIR, or charts into a cohort."),
    "knowledge": ("knowledge", "Import and search guidelines and drug names."),
    "mcp": ("mcp", "Serve the toolbox over the Model Context Protocol."),
    "message": ("message", "Read a patient's message, and draft a reply."),
    "monitor": ("monitor", "Watch calibration, drift and overrides over time."),
    "serve": ("serve", "Run the CDS Hooks service."),
    "tool": ("tool", "List the toolbox, or call one of its tools."),
    "train": ("train", "Fit the models."),
    "worker": ("worker", "Run the slow lane's jobs."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name][0]}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        from agents.core.errors import BadDeclaration, BadSetting

        try:
            return super().invoke(ctx)
        except (BadDeclaration, BadSetting) as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2)
        except BrokenPipeError:  # as in `chartside assess ... | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(1)


@click.group("chartside", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="chartside")
@config_option
def main() -> None:
    """Clinical decision support for EHRs, over CDS Hooks."""
    for stream in (sys.stdout, sys.stderr):
        # Cards have signs such as µ and ², which an ASCII locale or a Windows code page may lack.
        if isinstance(stream, io.TextIOWrapper) and not stream.encoding.lower().startswith("utf"):
            stream.reconfigure(encoding="utf-8")
