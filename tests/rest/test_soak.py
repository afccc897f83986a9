import pytest

from tests.rest.memory import megabytes
from tests.rest.soak import AT_ONCE, PER_SECOND, soak


@pytest.mark.slow
def test_two_processes_on_one_budget_converge_on_a_faulty_api(tmp_path):
    figures = soak(tmp_path, endpoints=6, runs=4)
    assert (figures["differing"], figures["failed_calls"]) == ([], 0)
    assert figures["most_in_a_second"] <= PER_SECOND
    assert 1 < figures["most_at_once"] <= AT_ONCE
    assert figures["requests"] == figures["requests_received"]
    assert figures["retries"] == sum(figures["faults"].values()) > 0


@pytest.mark.slow
def test_memory_does_not_follow_the_number_of_pages(tmp_path):
    held, _ = megabytes(tmp_path, pages=400, rows_a_page=10, text_length=25_000)
    assert held[-1] - held[80] < 20  # the pages between hold 80 MB
