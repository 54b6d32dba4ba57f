"""What a site supplies to pipelines and tools, in place of the shipped models and tables."""

from functools import partial

from agents.core.context import Versioned
from agents.knowledge.drugs.formulary import FORMULARY, load_formulary
from agents.knowledge.rxnorm import SHIPPED
from agents.knowledge.text.follow_up import FOLLOW_UP, FollowUpWords
from agents.knowledge.text.vocabulary import VOCABULARY, Vocabulary
from agents.pipelines.fusion.sources import ENCODER, Encoder
from agents.pipelines.workflows import WORKFLOWS, load_workflows
from agents.risk.calibration import CALIBRATIONS
from agents.tools.guidelines import GUIDELINES
from agents.tools.outside.client import OUTSIDE
from cds_service.calibrations import SiteCalibrations
from cds_service.chest_reader import slow_assets
from cds_service.cohort import cohort_assets
from cds_service.database_access import DatabaseAccess
from cds_service.guidelines import embedder, library
from cds_service.language_model import language_models
from cds_service.outside import outside_services
from cds_service.settings import LOCAL, Ehr, Settings

RXNORM_FILE = "rxnorm.json.gz"


def site_assets(
    settings: Settings, ehr: Ehr | None, access: DatabaseAccess | None = None
) -> dict[str, Versioned]:
    """By asset name. It runs for every command, so it calls nothing, and loads only small tables."""
    tenant, access = ehr.name if ehr else LOCAL, access or DatabaseAccess(settings)
    words = settings.data_dir.expanduser() / "tables" / "text"
    return {
        VOCABULARY.name: Vocabulary.of(words),
        FOLLOW_UP.name: FollowUpWords.of(words),
        **slow_assets(settings, ehr),
        **_formulary(settings, ehr),
        WORKFLOWS.name: load_workflows([path.expanduser() for path in settings.options_of(ehr).workflows]),
        GUIDELINES.name: library(settings),
        ENCODER.name: Encoder(partial(embedder, settings)),
        OUTSIDE.name: outside_services(settings),
        CALIBRATIONS.name: SiteCalibrations(access, tenant),
        **cohort_assets(settings, ehr),
        **language_models(settings, tenant, access),
    }


def _formulary(settings: Settings, ehr: Ehr | None) -> dict[str, Versioned]:
    """A site's own is read at once, so that a slip in it stops the start and not a check."""
    tables = [path.expanduser() for path in settings.options_of(ehr).drug_tables]
    imported = settings.data_dir.expanduser() / RXNORM_FILE
    if not tables and not imported.exists():
        return {}
    return {FORMULARY.name: load_formulary(tables, imported if imported.exists() else SHIPPED)}
