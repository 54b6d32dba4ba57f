"""chartside calibrate"""

import click

from cds_service.cli.calibrate import fits, versions

_FITS = (fits.icu, fits.fusion, fits.agent, fits.dementia, fits.chest)
_VERSIONS = (versions.list_versions, versions.show, versions.activate, versions.rollback)


@click.group("calibrate", commands=[*_FITS, *_VERSIONS])
def command() -> None:
    """Refit a model's calibration on a site's own outcomes, and choose which version is in force.

    A fit is judged on held-out patients and stored. Nothing changes until it is activated.
    """
