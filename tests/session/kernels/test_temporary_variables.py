import pytest

import opweave as ow
from opweave.graph.ops import raw
from support.graphs import refused


def filled(**attrs):
    return raw.Assign(raw.TemporaryVariable(shape=[], dtype="float32", **attrs), 1.0)


@pytest.mark.parametrize("attrs", [{"var_name": "sum"}, {"name": "sum"}, {"name": "imported/sum"}])
def test_each_run_makes_and_destroys_its_own(graph, attrs):
    result = raw.DestroyTemporaryVariable(filled(**attrs), var_name="sum")
    with ow.Session(graph) as session:
        assert [session.run(result) for _ in range(2)] == [1, 1]


@pytest.mark.parametrize("names", [["other"], ["sum", "sum"]])
def test_only_a_living_variable_can_be_destroyed(graph, names):
    ref = filled(var_name="sum")
    with refused(repr(names[-1]), code=ow.Code.NOT_FOUND):
        ow.Session(graph).run([raw.DestroyTemporaryVariable(ref, var_name=x) for x in names])


def test_two_cannot_have_one_name_in_a_run(graph):
    refs = [filled(var_name="sum") for _ in range(2)]
    with ow.Session(graph) as session:
        assert [session.run(ref) for ref in refs] == [1, 1]
        with refused("'sum'", code=ow.Code.ALREADY_EXISTS):
            session.run(refs)
