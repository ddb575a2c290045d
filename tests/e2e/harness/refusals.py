"""What a refusal looks like, over plain HTTP and through the SDK."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx
import pytest
from stableops import StableOpsError


def assert_refused(answer: httpx.Response, naming: str = "", status: int = 400) -> None:
    assert answer.status_code == status, answer.text
    error = answer.json()
    assert error["statusCode"] == status
    assert error["code"]
    assert naming in error["message"]


@contextmanager
def refused(status: int, naming: str = "") -> Iterator[None]:
    with pytest.raises(StableOpsError) as refusal:
        yield
    assert refusal.value.status == status, refusal.value
    assert naming in refusal.value.message
