"""examples/serve_embeddings.py, with a small model in place of the published one."""

import contextlib
import http.client
import json
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.native_checks import noise, watching

EXAMPLE = Path(__file__).parents[1] / "examples/serve_embeddings.py"
TABLE, KERNEL = noise(128, 16), noise(16, 16, scale=0.3)


def tokenize(text):
    return [1, *map(ord, text)]


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    table, kernel = ow.Variable(TABLE), ow.Variable(KERNEL)

    @ow.trace(input_signature=[ow.TensorSpec([None, None], "int32")] * 2)
    def serve(input_ids, attention_mask):
        hidden = ops.tanh(ops.gather(table, input_ids) @ kernel)
        mask = ops.cast(attention_mask, "float32")[..., None]
        return {"embedding": ops.reduce_sum(hidden * mask, 1)}

    folder = tmp_path_factory.mktemp("served") / "model"
    ow.save_model({"serving_default": serve}, folder)

    def post(body):
        with contextlib.closing(http.client.HTTPConnection(*server.server_address)) as connection:
            connection.request("POST", "/", body)
            response = connection.getresponse()
            return response.status, json.load(response)

    with (
        watching() as post.seen,
        runpy.run_path(EXAMPLE)["make_server"](folder, tokenize, 0) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield post
        server.shutdown()


def test_one_compilation_answers_requests_of_all_shapes_at_once(post):
    requests = [[""], ["one text"], ["a", "few of", "unequal length"], ["long " * 40] * 7]
    before = len(post.seen.completed)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(post, map(json.dumps, requests)))
    for texts, (status, embeddings) in zip(requests, answers, strict=True):
        expected = [np.tanh(TABLE[tokenize(text)] @ KERNEL).sum(0) for text in texts]
        assert status == 200
        np.testing.assert_allclose(embeddings, expected, atol=1e-3)
    assert (post.seen.completed[before:], len(post.seen.programs)) == ([True] * 4, 1)


@pytest.mark.parametrize("body", ["", "{", "[]", '"text"', "[1]", json.dumps(["\N{SNOWMAN}"])])
def test_a_bad_request_is_refused_and_the_server_goes_on(post, body):
    status, answer = post(body)
    assert (status, list(answer)) == (400, ["error"])
    assert post('["fine"]')[0] == 200
