"""False alarms of `chartside monitor` on unchanged ICU stays, and its detection of planted changes.

    python benchmarks/monitor.py eicu/ [--trials 20]

The folder is one that `chartside import` wrote. Each trial admits its stays in a new random order, with
a chart at hours 12 and 36 of each. A change is planted in the FHIR, which is then read as a hook's would be.
"""

import argparse
import copy
import gzip
import json
import random
from collections import Counter, defaultdict
from datetime import timedelta
from pathlib import Path

from agents.evaluation.monitoring.drift import drift
from agents.evaluation.monitoring.inputs import InputLog
from agents.evaluation.monitoring.signals import Thresholds
from agents.evaluation.monitoring.training import training_inputs
from agents.risk.model import load_model
from fhir_adapter.concepts import CONCEPTS
from fhir_adapter.importers.stays import ADMISSION, bundle_path, read_outcomes
from fhir_adapter.reader import read_chart

HOURS = (12, 36)
A_DAY = 25
BEFORE = 500
AFTER = (25, 100, 400)

# The concept, what is done to it, for which share of patients, and words that name the cause.
PLANTED = {
    "Creatinine in µmol/L, sent as mg/dL": ("creatinine", {"times": 88.4}, 1, "umol/L sent as mg/dL"),
    "The same, for a third of patients": ("creatinine", {"times": 88.4}, 1 / 3, "umol/L sent as mg/dL"),
    "Glucose in mmol/L, sent as mg/dL": ("glucose", {"times": 1 / 18.016}, 1, "mmol/L sent as mg/dL"),
    "Urea in mmol/L, sent as mg/dL": ("bun", {"times": 0.357}, 1, "mmol/L sent as mg/dL"),
    "Haemoglobin in g/L, sent as g/dL": ("haemoglobin", {"times": 10}, 1, "g/L sent as g/dL"),
    "Lactate in mg/dL, sent as mmol/L": ("lactate", {"times": 9.008}, 1, "mg/dL sent as mmol/L"),
    "Weight in pounds, sent as kg": ("weight", {"times": 2.2046}, 1, "[lb_av] sent as kg"),
    "Temperature in °F, sent as °C": ("temperature", {"times": 1.8, "plus": 32}, 1, "[degF] sent as Cel"),
    "Creatinine in mg/dL, sent as µmol/L": ("creatinine", {"unit": "umol/L"}, 1, "mg/dL sent as umol/L"),
    "Creatinine in µmol/L, rightly labelled": (
        "creatinine",
        {"times": 88.4, "unit": "umol/L"},
        1,
        "comes in",
    ),
    "Potassium in a unit that cannot be converted": ("potassium", {"unit": "mmol"}, 1, "cannot be converted"),
    "Sodium with no unit": ("sodium", {"unit": None}, 1, "no unit"),
    "Creatinine under a local code": ("creatinine", {"code": "L1042"}, 1, "L1042"),
    "Platelets no longer sent": ("platelets", {"drop": True}, 1, "stopped"),
}


def newest(bundle, hour):
    """Only each test's newest result counts, and reading no others saves most of the time."""
    until, others, results = (ADMISSION + timedelta(hours=hour)).isoformat(), [], {}
    for entry in sorted(bundle["entry"], key=lambda entry: entry["resource"].get("effectiveDateTime", "")):
        resource = entry["resource"]
        if resource["resourceType"] != "Observation":
            others.append(entry)
        elif resource["effectiveDateTime"] <= until:
            results[resource["code"]["coding"][0]["code"]] = entry
    return others, results


def chart_of(entries, hour, concept=None, how=None):
    others, results = entries
    if concept and (code := CONCEPTS[concept].loinc[0]) in results:
        results = results | {code: copy.deepcopy(results[code])}
        resource = results[code]["resource"]
        quantity = resource["valueQuantity"]
        quantity["value"] = round(quantity["value"] * how.get("times", 1) + how.get("plus", 0), 2)
        if "unit" in how:
            quantity["unit"] = quantity["code"] = how["unit"]
        if "code" in how:
            resource["code"] = {"coding": [{"system": "urn:lab", "code": how["code"]}]}
        if "drop" in how:
            del results[code]
    bundle = {"resourceType": "Bundle", "type": "collection", "entry": [*others, *results.values()]}
    return read_chart(json.dumps(bundle).encode(), ADMISSION + timedelta(hours=hour))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="Print what was said.")
    options = parser.parse_args()
    training, sent, people, stays = training_inputs(load_model()), {}, {}, []
    for outcome in read_outcomes(options.folder):
        bundle = json.loads(gzip.decompress(bundle_path(options.folder, outcome.stay).read_bytes()))
        people[outcome.stay] = len(people)
        stays.append(outcome.stay)
        sent |= {(outcome.stay, h): newest(bundle, h) for h in HOURS if (outcome.icu_hours or h) >= h}
    plain = {key: chart_of(entries, key[1]) for key, entries in sent.items()}

    def signals(trial, admitted, plant=None):
        order = random.Random(f"{options.seed} {trial}").sample(stays, len(stays))
        log = InputLog()
        for place, stay in enumerate(order[:admitted]):
            for hour in HOURS:
                when = place + hour * A_DAY // 24
                if (stay, hour) in plain and when < admitted + HOURS[0] * A_DAY // 24:
                    changed = plant and when >= BEFORE + HOURS[0] * A_DAY // 24
                    chart = plant(stay, hour) if changed else plain[stay, hour]
                    log.add(chart, people[stay], when, in_icu=True)
        return [s for s in drift(log.inputs(), Thresholds(), training).signals if s.level != "unknown"]

    print("| Unchanged stays | Reports | With an alarm | With a notice |\n|---|--:|--:|--:|")
    for size in (100, 500, len(stays)):
        said = [signals(trial, size) for trial in range(5 * options.trials)]
        counts = Counter(level for found in said for level in {signal.level for signal in found})
        print(f"| {size:,} | {len(said)} | {counts['alarm']} | {counts['notice']} |", flush=True)
        if options.verbose:
            print(*{signal.message for found in said for signal in found}, sep="\n")

    print(f"\n| Planted | {' | '.join(f'After {n}' for n in AFTER)} | Cause named | Other alarms |")
    print("|---|" + "--:|" * (len(AFTER) + 2))
    for name, (concept, how, share, cause) in PLANTED.items():
        changed = {}

        def plant(stay, hour, concept=concept, how=how, share=share, changed=changed):
            if (stay, hour) not in changed:
                affected = random.Random(stay).random() < share
                changed[stay, hour] = chart_of(sent[stay, hour], hour, concept if affected else None, how)
            return changed[stay, hour]

        caught, others = defaultdict(list), 0
        for after in AFTER:
            for trial in range(options.trials):
                found = signals(trial, BEFORE + after, plant)
                caught[after] += [s for s in found if s.subject == concept][:1]
                others += sum(s.subject != concept and s.level == "alarm" for s in found)
        every = [signal for found in caught.values() for signal in found]
        cells = [str(len(caught[after])) for after in AFTER]
        named = f"{sum(cause in signal.message for signal in every)} of {len(every)}"
        notice = " (a notice)" if every and all(signal.level == "notice" for signal in every) else ""
        print(f"| {name}{notice} | {' | '.join(cells)} | {named} | {others} |", flush=True)
        if options.verbose:
            print(
                *(s.message for s in every[-1:] + [s for s in every if cause not in s.message][:2]), sep="\n"
            )


if __name__ == "__main__":
    main()
