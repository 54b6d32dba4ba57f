from agents.evaluation.monitoring.signals import Thresholds
from cds_service.monitoring.usage import UsageLog
from cds_service.store.survey import CardRow


def test_a_verdict_on_a_finding_with_no_card_is_counted_and_was_not_shown():
    log = UsageLog()
    log.add([CardRow("1", "run", "aki", "user", "x", False, "disagreed", None)], ["ckd"])
    log.add([CardRow("2", "run", "aki", "user", "x", True, o, None) for o in ("overridden", "agreed")], [])
    (aki, ckd), _ = log.report(Thresholds())
    assert (aki.shown, aki.alerts, aki.overridden, aki.agreed, aki.disagreed) == (1, 1, 1, 1, 1)
    assert (ckd.shown, ckd.silent) == (0, 1)
