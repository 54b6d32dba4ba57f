"""chartside serve"""

import logging
from collections.abc import Callable

import click

from cds_service import server
from cds_service.addresses import base_url, is_loopback
from cds_service.cli.options import pass_settings, store_failures_reported
from cds_service.cores import usable_cores
from cds_service.logs import start_logging
from cds_service.runtime import Runtime
from cds_service.settings import Settings, origin

log = logging.getLogger(__name__)


def _each(
    read: Callable[[str], str],
) -> Callable[[click.Context, click.Parameter, tuple[str, ...]], tuple[str, ...]]:
    def callback(ctx: click.Context, param: click.Parameter, urls: tuple[str, ...]) -> tuple[str, ...]:
        try:
            return tuple(map(read, urls))
        except ValueError as error:
            raise click.BadParameter(f"{error}.") from None

    return callback


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8000, type=click.IntRange(0, 65535), show_default=True)
@click.option("--workers", type=click.IntRange(1), help="Processes. Default: one a core, up to four.")
@click.option(
    "--drain-seconds",
    type=click.FloatRange(0, 300),
    default=0,
    help="After SIGTERM, keep answering hooks this long while /readyz tells a load balancer to send none.",
)
@click.option("--no-auth", is_flag=True, help="Trust every caller. For synthetic data, on loopback only.")
@click.option(
    "--fhir-server",
    "fhir_servers",
    multiple=True,
    metavar="URL",
    callback=_each(base_url),
    help="With --no-auth: a FHIR server to allow, besides those on loopback.",
)
@click.option(
    "--cors-origin",
    "cors_origins",
    multiple=True,
    metavar="ORIGIN",
    callback=_each(origin),
    help="With --no-auth: a browser origin to allow.",
)
@pass_settings
def command(
    settings: Settings,
    host: str,
    port: int,
    workers: int | None,
    drain_seconds: float,
    no_auth: bool,
    fhir_servers: tuple[str, ...],
    cors_origins: tuple[str, ...],
) -> None:
    """Run the CDS Hooks service."""
    if no_auth and not is_loopback(host):
        raise click.UsageError(
            "--no-auth listens on loopback only. Leave out --host, or add an [[ehr]] entry."
        )
    if not no_auth and (fhir_servers or cors_origins):
        raise click.UsageError(
            "--fhir-server and --cors-origin go with --no-auth. Otherwise set them in [[ehr]]."
        )
    start_logging(form=settings.log_format)
    with store_failures_reported():
        runtime = (
            Runtime.open_to_all(settings, fhir_servers, cors_origins)
            if no_auth
            else Runtime.authenticated(settings)
        )
    listener = server.listen(host, port)
    address = f"[{host.strip('[]')}]" if ":" in host else host
    callers = "anyone on this machine" if no_auth else ", ".join(tenant.name for tenant in runtime.tenants)
    log.info("Serving %s at http://%s:%d/cds-services", callers, address, listener.getsockname()[1])
    server.serve(runtime, listener, workers or min(usable_cores(), 4), drain_seconds=drain_seconds)
