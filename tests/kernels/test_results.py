"""How `make kernels` judges a row of its table."""

import pytest

from kernels.results import Outcome, Run

FIRST, SECOND = "a/test_b.py::test_c[4]", "a/test_b.py::test_cd"
PASSED = [Outcome(FIRST, "passed"), Outcome(SECOND, "passed")]


@pytest.mark.parametrize(
    ("selection", "count"), [("a", 2), ("a/", 2), ("a/test_b.py", 2), ("a/test_b.py::test_c", 1), (FIRST, 1)]
)
def test_a_selection_counts_its_own_tests(selection, count):
    assert Run("6.1", PASSED, has_finished=True).judge([selection]) == (f"{count} passed", True)


def test_a_failed_teardown_fails_a_test_that_has_passed():
    run = Run("6.1", [*PASSED, Outcome(FIRST, "failed")], has_finished=True)
    assert run.judge(["a"]) == ("1 FAILED", False)
    assert run.judge([SECOND]).is_good


def test_only_an_expected_skip_is_good():
    run = Run("6.1", [Outcome(FIRST, "passed"), Outcome(SECOND, "skipped", "too old")], has_finished=True)
    assert run.judge(["a"], ["too old"]) == ("1 passed, 1 skipped", True)
    assert run.judge(["a"], ["another reason"]) == ("SKIPPED: too old", False)


def test_a_test_that_never_ran_and_a_machine_that_stopped_early_fail(tmp_path):
    assert not Run("6.1", PASSED, has_finished=True).judge(["a", "a/test_other.py"]).is_good
    assert not Run("6.1", PASSED, has_finished=False).judge(["a"]).is_good
    assert Run.read(tmp_path).judge(["a"]) == ("UNFINISHED", False)
