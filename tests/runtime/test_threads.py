import signal
import threading
import time

import numpy as np
import pytest

import granum as gr
from granum.runtime.kernel import kernel
from granum.runtime.partitions import map_partitions
from granum.runtime.team import DONE, claim, finish, new_board, post, run_team
from granum.runtime.threads import checkpoint, parallel_map, thread_count, thread_limit


def test_tasks_run_at_once_and_results_keep_their_order():
    meeting = threading.Barrier(3, timeout=30)
    with thread_limit(3):
        assert parallel_map(lambda item: (meeting.wait(), -item)[1], range(9)) == [-item for item in range(9)]


def test_n_jobs_comes_before_config_and_config_before_the_environment(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "5")
    assert thread_count() == 5
    with gr.config(threads=3):
        assert thread_count() == 3
        with thread_limit(7):
            assert thread_count() == 7
    assert thread_count() == 5


def test_nested_work_shares_the_threads():
    with thread_limit(6):
        assert parallel_map(lambda _: thread_count(), range(2)) == [3, 3]
        assert parallel_map(lambda _: thread_count(), range(9)) == [1] * 9


@pytest.mark.parametrize("threads", [1, 4])
def test_partitions_ignore_the_threads(threads):
    with thread_limit(threads):
        assert map_partitions(lambda *span: span, 10, 4) == [(0, 4), (4, 8), (8, 10)]


@pytest.mark.parametrize("failure", [ZeroDivisionError, KeyboardInterrupt])
def test_a_failure_or_ctrl_c_ends_every_task(failure):
    running, meeting = set(), threading.Barrier(3, timeout=30)

    def work(item):
        running.add(item)
        try:
            meeting.wait()
            if item == 2:
                signal.raise_signal(signal.SIGINT) if failure is KeyboardInterrupt else 1 / 0
            for _ in range(30_000):
                checkpoint()
                time.sleep(0.001)
            pytest.fail("The task ran to its end.")
        finally:
            running.remove(item)

    with thread_limit(3), pytest.raises(failure):
        parallel_map(work, range(3))
    assert not running


@kernel
def pascal(rows, job, board, member, n_members):
    while True:
        task = claim(board, member, n_members)
        if task < 0:
            return task == DONE
        rows[job[0], task + 1] += rows[job[0] - 1, task] + rows[job[0] - 1, task + 1] if job[0] else 1
        if finish(board):
            job[0] += 1
            post(board, job[0] + 1 if job[0] < len(rows) else 0)


@pytest.mark.parametrize("n_members", [1, 2, 5])
def test_a_team_does_each_task_once_and_after_the_job_before(n_members):
    board = new_board(60)
    for _ in range(20):
        rows, job = np.zeros((60, 61), np.int64), np.zeros(1, np.int64)
        with thread_limit(n_members):
            run_team(lambda *place, rows=rows, job=job: pascal(rows, job, board, *place), board, n_members)
        assert rows.sum(axis=1).tolist() == [2**k for k in range(60)]
