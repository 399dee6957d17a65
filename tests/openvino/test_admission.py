"""Which choices may share a batch whose cache must never fill."""

from types import SimpleNamespace

import pytest

from gateway.backends.openvino.messages import GenerationJob
from gateway.backends.openvino.request.fields import RequestFields
from gateway.backends.openvino.worker.engines.admission import BatchAdmission

# An answer without `max_tokens` is expected to grow by 800 / (2 x 4) = 100 tokens.
ADMISSION = BatchAdmission(slots=4, capacity_tokens=800)


def choice(prompt_tokens, max_tokens=None, generated=0):
    job = GenerationJob(0, RequestFields(max_tokens=max_tokens))
    return SimpleNamespace(job=job, prompt=SimpleNamespace(max_tokens=prompt_tokens), tokens=generated, wanted=True)


@pytest.mark.parametrize(
    ("newcomer", "batch", "admitted"),
    [
        pytest.param(choice(790), [], True, id="alone, whatever its size"),
        pytest.param(choice(300, 100), [choice(300, 100)], True, id="exactly full"),
        pytest.param(choice(301, 100), [choice(300, 100)], False, id="one token over"),
        pytest.param(choice(250), [choice(300, generated=50)], True, id="room for both to grow"),
        pytest.param(choice(250), [choice(300, generated=51)], False, id="no room to grow"),
        pytest.param(choice(1, 1), [choice(1, 1)] * 4, False, id="no slot"),
    ],
)
def test_a_choice_waits_until_it_fits(newcomer, batch, admitted):
    assert ADMISSION.admits(newcomer, batch) is admitted


def test_the_longest_open_ended_answer_is_cut_short_before_the_cache_overfills():
    bounded = choice(100, max_tokens=300, generated=299)
    longer = choice(100, generated=150)
    assert ADMISSION.to_cut_short([bounded, longer, choice(100, generated=48)]) is None  # 400 + 251 + 149 = 800
    assert ADMISSION.to_cut_short([bounded, longer, choice(100, generated=49)]) is longer


def test_only_slots_count_where_openvino_can_evict():
    admission = BatchAdmission(slots=2, capacity_tokens=None)
    assert admission.admits(choice(9000), [choice(9000)])
    assert not admission.admits(choice(1), [choice(1), choice(1)])
