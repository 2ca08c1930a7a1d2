"""The backend for joblib."""

import os

import joblib
import numpy
import pytest
from joblib.test import test_parallel as own
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from support import SLOTS, run_script

CONFIG = {"context": joblib.parallel_config}
# Those that take a backend, but for those that time it or look inside loky and multiprocessing.
JOBLIBS_OWN = [
    *((own.test_simple_parallel, {"n_jobs": count, "verbose": 11}) for count in (1, 2, -1, -2)),
    (own.test_parallel_pretty_print, {"n_jobs": 2}),
    (own.test_background_thread_parallelism, {}),
    (own.test_parallel_as_context_manager, {}),
    (own.test_parallel_timeout_success, {}),
    (own.test_parallel_timeout_fail, {}),
    (own.test_parallel_timeout_fail_with_generator, {"return_as": "generator_unordered"}),
    (own.test_error_in_task_iterator, {}),
    (own.test_batching_auto_subprocesses, {}),
    (own.test_nested_exception_dispatch, {}),
    (own.test_invalid_njobs, {}),
    (own.test_njobs_converted_to_int, {"n_jobs": 2.3}),
    (own.test_parallel_unordered_generator_returns_fastest_first, {"n_jobs": 2}),
    (own.test_abort_backend, {"n_jobs": -1}),
    (own.test_deadlock_with_generator, {"return_as": "generator", "n_jobs": 2}),
    (own.test_multiple_generator_call_separated, {"return_as_1": "generator", "return_as_2": "generator", "n_jobs": 2}),
    (own.test_lambda_expression, {}),
    (own.test_backend_batch_statistics_reset, {}),
    (own.test_thread_bomb_mitigation, CONFIG),
]


@pytest.mark.parametrize("test, arguments", JOBLIBS_OWN, ids=[test.__name__ for test, _ in JOBLIBS_OWN])
def test_joblibs_own(test, arguments):
    test(backend="meshd", **arguments)


def test_joblibs_own_of_nesting():
    own.test_nested_loop("meshd", "threading")
    own.test_backend_nesting_level(joblib.parallel_config, "meshd", "threading")


def test_a_grid_search_gives_lokys_scores():
    data, scores = make_classification(300, random_state=1), {}
    for backend in "loky", "meshd":
        with joblib.parallel_config(backend=backend):
            search = GridSearchCV(SVC(), {"C": [0.1, 1, 10], "gamma": [0.01, 0.1]}, n_jobs=-1).fit(*data)
        scores[backend] = [search.cv_results_[f"split{fold}_test_score"] for fold in range(5)]
    assert numpy.array_equal(scores["meshd"], scores["loky"])


def test_it_is_sized_by_the_mesh_and_takes_an_initializer_either_way():
    start = {"initializer": lambda word: os.environ.update(WORD=word)}
    call = joblib.delayed(lambda: (os.environ["WORD"], "MESH_NODE" in os.environ))()
    with joblib.parallel_config(backend="meshd", initargs=["one"], **start):
        assert joblib.effective_n_jobs(-1) == SLOTS
        assert joblib.Parallel()([call]) == [("one", True)]
    assert joblib.Parallel(backend="meshd", initargs=["two"], **start)([call]) == [("two", True)]


def test_each_call_has_its_own_copy_of_an_argument():
    items = []
    calls = (joblib.delayed(lambda items: items.append(0) or len(items))(items) for _ in range(6))
    assert joblib.Parallel(backend="meshd", batch_size=1)(calls) == [1] * 6


def test_an_array_that_changes_between_two_loops_is_sent_again():
    array, loop = numpy.zeros(500_000), joblib.Parallel(backend="meshd")
    for value in range(3):
        array[-1] = value
        assert loop(joblib.delayed(numpy.sum)(array) for _ in range(5)) == [value] * 5


@pytest.mark.parametrize("imports", ["joblib, meshd", "meshd, joblib"])
def test_the_order_of_imports_does_not_matter(tmp_path, imports):
    script = f"import {imports}\nprint(joblib.Parallel(backend='meshd')([joblib.delayed(abs)(-1)]))"
    assert run_script(tmp_path, script) == ("[1]\n", "")
