"""The stage that learns to complete events for a parton shower."""

from surrogate_core.dressing import Dresser, why_not_dressable
from surrogate_core.dressing.evaluation import run_record_test
from surrogate_core.events import Split
from surrogate_core.models.record import DRESSING_STAGE
from surrogate_core.models.stages import Stage, Stages

MODULE_NAME, RECORD_TEST_TABLE = "dressing", "record test"


def learn_dressing(stages: Stages, split: Split, steps: int = 2000, test_events: int = 0) -> str | None:
    """Train a dresser on the complete events of `split`, or return why none can be trained.

    With `test_events`, a classifier that trains on that many events also tests the dresser on `split.test`.
    """

    def work(stage: Stage) -> str | None:
        refusal = why_not_dressable(split.training)
        if refusal is None:
            dresser = Dresser.fit(split.training, split.validation, steps, stage.seed, stages.device, stage.progress)
            stages.modules.put(MODULE_NAME, dresser, dresser.config)
            if test_events and (test := run_record_test(dresser, split.training[:test_events], split.test, stage.seed)):
                stages.write_rows(RECORD_TEST_TABLE, [{"auc": test.auc, "error": test.error}])
        return refusal

    return stages.run(DRESSING_STAGE, work)


def describe_dressing(refusal: str | None) -> str:
    """One line on what Les Houches output will be."""
    if refusal:
        return f"No Les Houches output: in the training file, {refusal}."
    return (
        "Les Houches output is ready for a shower: incoming partons, flavours and colours follow the training events."
    )
