from typing import Annotated

import pytest
from msgspec import Meta

from epivot import settings
from epivot.errors import InputError


class Inner(settings.Settings):
    rate_hz: Annotated[float, Meta(gt=0, description="How often.")] = 1.0
    name: str = "a"


class Outer(settings.Settings):
    inner: Inner = Inner(name="b")


def test_a_file_changes_only_what_it_names(tmp_path):
    (tmp_path / "s.yaml").write_text("inner:\n  rate_hz: 1e-3\n")
    assert settings.load(Outer(), tmp_path / "s.yaml") == Outer(Inner(0.001, "b"))


@pytest.mark.parametrize(("values", "cause"), [({"inner.rate": 2}, "rate"), ({"inner.rate_hz": 0}, "> 0")])
def test_misspelt_keys_and_values_out_of_range_are_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        settings.updated(Outer(), values)


def test_nested_groups_are_described_with_dotted_names():
    described = [setting[:3] for setting in settings.describe(Outer())]
    assert described == [("inner.rate_hz", 1.0, "How often."), ("inner.name", "b", "")]
