import numpy as np
import pytest

from surrogate_core.metrics.comparison import FLOOR, TRUTH, ComparisonRecord, Scores
from surrogate_core.metrics.memorization import MemorizationCheck
from surrogate_core.metrics.verdict import judge_variant
from surrogate_core.physics.observables import Axis

NO_DISTANCES = (np.zeros(0), np.zeros(0))


def judge(auc=0.501, auc_error=0.002, chi2=(1.0,) * 10, **evidence):
    def create_scores(auc, chi2):
        by_name = {f"x{index}": value for index, value in enumerate(chi2)}
        return Scores(events=40_000, effective_events=40_000, chi2=by_name, auc=auc, auc_error=auc and auc_error)

    variants = {TRUTH: create_scores(None, ()), FLOOR: create_scores(0.5, (1.0,)), "model": create_scores(auc, chi2)}
    axes = {f"x{index}": Axis(f"<x{index}>") for index in range(10)}
    return judge_variant(
        ComparisonRecord(name="events", group="events", axes=axes, variants=variants), "model", **evidence
    )


@pytest.mark.parametrize(
    ("arguments", "grade"),
    [
        ({}, "good"),
        ({"auc": 0.51}, "close"),
        ({"auc": 0.55}, "poor"),
        ({"auc": 0.55, "auc_error": 0.02}, "inconclusive"),
        ({"auc": 0.63, "auc_error": 0.05, "chi2": (1.6,) * 10}, "inconclusive"),
        ({"auc": 0.51, "auc_error": 0.01, "chi2": (1.6,) * 10}, "close"),
        ({"auc": None}, "inconclusive"),
        ({"auc": None, "chi2": (1.6,) * 10}, "inconclusive"),
        ({"auc": None, "chi2": (3.0,) * 10}, "poor"),
        ({"chi2": (1.6,) * 10}, "close"),
        ({"chi2": (4.0,) + (1.0,) * 9}, "close"),
        ({"chi2": (13.0,) + (1.0,) * 9}, "poor"),
        ({"neural_auc": (0.503, 0.002), "record_auc": (0.503, 0.002)}, "good"),
        ({"neural_auc": (0.51, 0.002)}, "close"),
        ({"neural_auc": (0.55, 0.002)}, "poor"),
        ({"record_auc": (0.55, 0.002)}, "close"),
        ({"excluded_fraction": 0.02}, "close"),
        ({"failure": "The chains have not mixed."}, "poor"),
        ({"memorization": MemorizationCheck(NO_DISTANCES, NO_DISTANCES, 0.7, 0.01)}, "poor"),
        ({"memorization": MemorizationCheck(NO_DISTANCES, NO_DISTANCES, 0.51, 0.01)}, "good"),
    ],
)
def test_the_grade_follows_the_documented_thresholds(arguments, grade):
    verdict = judge(**arguments)
    assert verdict.grade == grade
    assert verdict.lines[0].startswith(f"Verdict: {grade}. ")


def test_a_poor_verdict_does_not_also_say_that_no_region_differs():
    regions = {"region": ["x > 1"], "ratio": [1.01], "error": [0.02]}
    assert "no region" in str(judge(regions=regions))
    assert "no region" not in str(judge(auc=0.6, regions=regions))
    assert "where x > 1: there the model has 1.20 ± 0.02" in str(judge(auc=0.6, regions=regions | {"ratio": [1.2]}))


def test_labels_stay_text_in_a_notebook():
    assert "&lt;x0&gt;" in judge()._repr_html_()
