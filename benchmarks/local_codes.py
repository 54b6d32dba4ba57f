"""What a code map changes on the MIMIC-IV demo: the share of results read, and the findings at ICU hour 48.

    chartside import mimic-demo SOURCE FOLDER
    python benchmarks/local_codes.py FOLDER

Both arms know the time zone and which Locations are ICUs, so they differ in the map alone.
"""

import argparse
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from agents.core.context import Context, Site
from agents.core.pipeline import Result
from agents.pipelines.catalogue import pipeline
from fhir_adapter import resources as fhir
from fhir_adapter.chart import Chart
from fhir_adapter.code_maps import load_code_map
from fhir_adapter.files import PatientFile, read_files
from fhir_adapter.importers import mimic
from fhir_adapter.observations import categories_of
from fhir_adapter.reader import Conventions, build_chart
from fhir_adapter.records import Records
from fhir_adapter.unmapped import END_OF_TIME
from fhir_adapter.values import code_of

HOURS = 48
MODELS = ("icu-mortality", "long-stay")


@dataclass
class Arm:
    conventions: Conventions
    read: Counter[str] = field(default_factory=Counter)
    found: Counter[str] = field(default_factory=Counter)
    """Stays with a finding, by its id."""
    carded: Counter[str] = field(default_factory=Counter)
    reasons: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def count_read(self, chart: Chart, groups: dict[str, str]) -> None:
        sources = {m.source for series in chart.measurements.values() for m in series}
        self.read.update(groups[source] for source in sources)

    def count_findings(self, result: Result) -> None:
        self.found.update({finding.id for finding in result.findings})
        self.carded.update({finding.id for finding in result.findings if finding.severity != "none"})
        for item in result.not_assessed:
            if item.id in MODELS or item.failed:
                self.reasons[item.id][re.sub(r"\d+", "N", item.reason)] += 1


def group_of(observation: fhir.Observation) -> str:
    system = (code.coding[0].system or "") if (code := code_of(observation)) else ""
    categories = categories_of(observation)
    if system.endswith("d-labitems"):
        return "Laboratory results (rebuilt)"
    if system.endswith("chartevents-d-items"):
        routine = "routine vital signs" in categories
        return "ICU routine vital signs (rebuilt)" if routine else "Other ICU chart values (rebuilt)"
    if {"output", "drains"} & set(categories):
        return "ICU output (published)"
    return "ED vital signs (published)" if "vital-signs" in categories else "Other (published)"


def hour_48s(records: Records) -> Iterator[datetime]:
    """Of each ICU stay that lasted so long. MIMIC gives an ICU stay the class ACUTE."""
    for _, encounter in records.of_type(fhir.Encounter):
        period = encounter.period
        if encounter.class_ and encounter.class_.code == "ACUTE" and period and period.start and period.end:
            at = datetime.fromisoformat(period.start) + timedelta(hours=HOURS)
            if at <= datetime.fromisoformat(period.end):
                yield at


def print_table(header: str, rows: list[tuple[object, ...]]) -> None:
    print(f"\n| {header} |\n" + "|---" * (header.count("|") + 1) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="what `chartside import mimic-demo` wrote")
    folder = parser.parse_args().folder
    context = Context(Site(icu_codes=mimic.icu_locations(folder)))
    code_map = load_code_map([folder / mimic.CODE_MAP])
    arms = Arm(Conventions(mimic.ZONE.key)), Arm(Conventions(mimic.ZONE.key, code_map))
    totals: Counter[str] = Counter()
    stays = 0
    for item in read_files([folder]):
        if not isinstance(item, PatientFile):
            raise SystemExit(f"Not a patient: {item}")
        records = item.records()
        groups = {source: group_of(observation) for source, observation in records.of_type(fhir.Observation)}
        totals.update(groups.values())
        times = list(hour_48s(records))
        stays += len(times)
        for arm in arms:
            arm.count_read(build_chart(records, END_OF_TIME, conventions=arm.conventions), groups)
            for at in times:
                chart = build_chart(records, at, conventions=arm.conventions)
                arm.count_findings(pipeline("review")(chart, context=context))

    print_table(
        "Observations | Count | Read without the map | With it",
        [(g, f"{n:,}", *(f"{arm.read[g] / n:.1%}" for arm in arms)) for g, n in sorted(totals.items())],
    )
    print_table(
        f"Finding at hour {HOURS} | Of {stays} stays, without the map | With it | With it, above `none`",
        [
            (f"`{id}`", *(arm.found[id] for arm in arms), arms[1].carded[id])
            for id in sorted({*MODELS, *arms[0].found, *arms[1].found})
        ],
    )
    print_table(
        "Map | Check | Why it gave no answer | Stays",
        [
            (name, id, reason, count)
            for name, arm in zip(("without", "with"), arms, strict=True)
            for id, reasons in arm.reasons.items()
            for reason, count in reasons.most_common()
        ],
    )


if __name__ == "__main__":
    main()
