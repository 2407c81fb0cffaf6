"""What the real tracers write becomes cases that run at once."""

import pytest

from tests.harvesting.graphs import talk
from tests.harvesting.scenes import SCENES, assert_replays, harvested
from tests.harvesting.tracers import TRACERS


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_case_passes_on_the_graph_that_made_its_thread(scene, tracer, in_sqlite, tmp_path):
    saver, database = in_sqlite
    build, said, _ = SCENES[scene]
    with tracer(tmp_path / "traces.json") as config:
        talk(build(saver), "t", *said, **config)
    case = assert_replays(scene, tmp_path / "traces.json")
    assert (case.id, case.config) == ("t", None)
    if tracer.__name__ != "openllmetry":
        (other,) = harvested(database).cases
        assert (case.inputs, case.resume) == (other.inputs, other.resume)
        assert case.meta["behaviours"] == other.meta["behaviours"], (case, other)
