"""A tenant: one trusted EHR, or the local user, with its own settings and its own records."""

from dataclasses import dataclass

from agents.core.context import Context, FindingSettings, Site
from agents.core.errors import BadSetting, nearest
from agents.pipelines.catalogue import validate_site
from cds_service.addresses import base_url, is_loopback_url
from cds_service.assets import site_assets
from cds_service.database_access import DatabaseAccess
from cds_service.settings import LOCAL, Ehr, Settings, SiteOptions
from fhir_adapter.codes import NO_CODE_MAP
from fhir_adapter.reader import Conventions


@dataclass(frozen=True, eq=False)
class Tenant:
    name: str
    options: SiteOptions
    conventions: Conventions
    context: Context
    database: DatabaseAccess
    ehr: Ehr | None = None
    """None for the local tenant."""
    fhir_servers: tuple[str, ...] = ()
    cors_origins: tuple[str, ...] = ()
    launch_url: str | None = None
    """Where its cards link to, if it has the SMART app."""

    def may_call(self, server: str) -> bool:
        """Whether a FHIR server is one that this tenant's hooks may send Chartside to."""
        return server in self.fhir_servers or (self.ehr is None and is_loopback_url(server))

    def server_meant(self, named: str | None) -> str:
        """The FHIR server that a patient id belongs to: the one named, else the only one, else "".

        Raises ValueError if what is named is no URL.
        """
        if named:
            return base_url(named)
        return self.fhir_servers[0] if len(self.fhir_servers) == 1 else ""


def load_tenant(
    settings: Settings,
    name: str | None = None,
    *,
    fhir_servers: tuple[str, ...] = (),
    cors_origins: tuple[str, ...] = (),
) -> Tenant:
    """The [[ehr]] of that name, or the local tenant with the given servers and origins. Raises BadSetting."""
    ehr = next((entry for entry in settings.ehr if entry.name == name), None)
    if ehr is None and name not in (None, LOCAL):
        names = [entry.name for entry in settings.ehr]
        raise BadSetting(f"There is no [[ehr]] named {name!r}. {nearest(str(name), names)}")
    options = settings.options_of(ehr)
    findings = {id: FindingSettings(given.mode, given.thresholds) for id, given in options.findings.items()}
    site = Site(findings, options.icu_codes, options.validated_models)
    validate_site(site)
    database = DatabaseAccess(settings)
    return Tenant(
        ehr.name if ehr else LOCAL,
        options,
        _conventions(options),
        Context(site, site_assets(settings, ehr, database)),
        database,
        ehr,
        ehr.fhir_servers if ehr else fhir_servers,
        ehr.cors_origins if ehr else cors_origins,
        f"{settings.public_url}/smart/launch" if options.smart_client_id and settings.public_url else None,
    )


def _conventions(options: SiteOptions) -> Conventions:
    if not options.code_maps:
        return Conventions(options.timezone, NO_CODE_MAP)
    from fhir_adapter.code_maps import BadCodeMap, load_code_map

    try:
        return Conventions(options.timezone, load_code_map(options.code_maps))
    except BadCodeMap as error:
        raise BadSetting(f"In 'code_maps': {error}") from None
