import json
import re

import pytest

from wire import strings

ENVIRONMENT = "examples-speech"
ANSWERS = {
    "Where do they live?": "rocky shores",
    "What do they eat?": "algae",
    "What color are their shells?": "black and white",
}


@pytest.fixture(scope="module")
def server(serve):
    return serve()


def test_ten_spoken_questions_at_once_each_get_their_answer(server, run):
    questions = (list(ANSWERS) * 4)[:10]
    lines = run("client.py", f"--url={server.grpc_address}", *questions).splitlines()
    for question, line in zip(questions, lines, strict=True):
        heard, answer = re.fullmatch(r"(.*) -> (.*) \(audio .* s, nlp-qa .* s\)", line).groups()
        assert (heard.lower(), answer) == (question.lower(), ANSWERS[question])


def test_typed_question_is_answered_over_http(server):
    reply = server.post_json("nlp-qa", {"question": strings(["What do nerites eat?"])}).json()
    (output,) = reply["outputs"]
    assert (output["data"], reply["parameters"]["type_of"]) == (["algae"], "text")
    assert list(json.loads(output["parameters"]["times"])) == ["nlp-qa"]
