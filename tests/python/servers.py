"""`shoal serve` in the background, on a free port of the loopback interface."""

import base64
import contextlib
import http.client
import json
import re
import socket

from harness import GREEDY, command
from jobs import PATIENCE, Job, wait_for
from prometheus_client.parser import text_string_to_metric_families

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
SHORT = {"prompt": [2, 10, 11], "max_tokens": 2, **GREEDY}
ENDLESS = SHORT | {"max_tokens": 2000, "n": 128}


def image_part(content, **more):
    url = "data:image/png;base64," + base64.b64encode(content).decode()
    return {"type": "image_url", "image_url": {"url": url, **more}}


def asking(*parts):
    return [{"role": "user", "content": list(parts)}]


def events_in(body):
    """A stream's chunks, which must be valid UTF-8 and end as OpenAI's do."""
    *events, done, rest = body.decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return [json.loads(event.removeprefix("data: ")) for event in events]


class Server(Job):
    def __init__(self, words, folder, key=None, environment=None):
        super().__init__(words, folder, environment)
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}

    def wait_for_port(self):
        self.port = int(self.wait_until(lambda: re.search(r"ready at \S+:(\d+)\n", self.log))[1])
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def begin(self, path, body=None, headers=None):
        """Sends a request, and returns its connection."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(
            "GET" if body is None else "POST", path, data, self.headers if headers is None else headers
        )
        return connection

    def call(self, path, body=None, headers=None):
        with contextlib.closing(self.begin(path, body, headers)) as connection:
            response = connection.getresponse()
            return response.status, response.read()

    def json(self, path, body=None, status=200):
        found, content = self.call(path, body)
        assert found == status, content
        return json.loads(content)

    def refusal(self, path, body=None, status=400):
        error = self.json(path, body, status)["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error

    def stream(self, path, body):
        status, content = self.call(path, body | {"stream": True})
        assert status == 200, content
        return events_in(content)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def samples(self, name):
        families = text_string_to_metric_families(self.call("/metrics")[1].decode())
        return [it.value for family in families for it in family.samples if it.name == "shoal_" + name]

    def metric(self, name):
        [value] = self.samples(name)
        return value

    def wait_for_metric(self, name, condition):
        wait_for(lambda: condition(self.metric(name)))


@contextlib.contextmanager
def servers_in(folder):
    started = []

    def start_one(model, *flags, tp=1, pp=1, dp=1, **options):
        layout = ["--tp", tp, "--pp", pp, "--dp", dp, "--threads", 1, "--precision", "f32"]
        words = command("serve", "--model", model, "--port", 0, *layout, *flags, ranks=tp * pp * dp)
        started.append(Server(words, folder, **options))
        return started[-1].wait_for_port()

    yield start_one
    for server in started:
        server.clean_up()
        assert "a fault in Shoal" not in server.log
