"""The manual's service, as it is written there."""

import json
import re
import sys
from http.client import HTTPConnection

import numpy as np

from tests.cluster.support import PATIENCE, ROOT, answers, free_port, server, wait_until
from tests.deploying.tables import LEVELS, ensemble, quietly


def post(port, body):
    connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    connection.request("POST", "/", body)
    with connection.getresponse() as response:
        return response.status, json.load(response)


def test_the_service_answers_as_python_does(tmp_path):
    page = (ROOT / "docs/deploying.md").read_text("utf-8").partition("## A small service")[2]
    (tmp_path / "service.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    body, port = re.search(r"--json '(.*)'", page)[1], free_port()
    model, row = ensemble("age + town + when + re(member)"), json.loads(body) | {"member": True}
    model.export(tmp_path / "model.onnx")
    with server(sys.executable, "service.py", "model.onnx", port, cwd=tmp_path) as process:
        wait_until(lambda: answers(port) or process.poll() is not None)
        for bad in ("{", "[]", '{"age": 41}', json.dumps(row | {"town": " Lyon"})):
            status, answer = post(port, bad)
            assert (status, list(answer)) == (400, ["error"])
        for change in ({}, {"age": None, "town": "Oslo"}, {"town": None, "member": None}):
            status, answer = post(port, json.dumps(row | change))
            assert (status, list(answer)) == (200, LEVELS)
            expected = quietly(model.predict_level_proba, row | change | {"when": "2024-05-01"})
            np.testing.assert_allclose([list(answer.values())], expected, atol=1e-8)
