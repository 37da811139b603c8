"""The server's limits, its key, and what happens when clients or ranks go."""

import contextlib
import http.client
import json
import os
import select
import signal
import socket
import struct
import time
import zlib

import pytest
from harness import GEMMA, HOST, IMAGE, MOLMO, SHOAL_RUN, command, shoal
from jobs import QUICK_TO_GIVE_UP, wait_for
from servers import CHAT, COMPLETIONS, ENDLESS, HELLO, SHORT, Server, asking, events_in, image_part


@pytest.fixture(scope="module")
def molmo(shared_serve):
    return shared_serve(MOLMO)


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def head_for(length, *lines):
    return "\r\n".join(
        [f"POST {COMPLETIONS} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *lines, "", ""]
    ).encode()


def test_only_loopback_is_open_unless_asked(molmo):
    assert "listening at http://127.0.0.1:" in molmo.log and "anyone" not in molmo.log


def test_it_warns_when_exposed_without_a_key(nodes, start):
    words = command("serve", "--model", GEMMA, "--host", "0.0.0.0")
    exposed = start(*nodes.on("node1"), *words)
    locked = start(*nodes.on("node2"), *words, "--api-key", "secret")
    for job in (exposed, locked):
        job.wait_until(lambda job=job: ":8000" in job.log.partition("ready at")[2])
    assert "without an API key" in exposed.log and "API key" not in locked.log and "secret" not in locked.log


def test_the_key_guards_all_but_the_health(tmp_path):
    words = [*SHOAL_RUN, "-n", 2, "serve", "--model", GEMMA, "--device", "cpu", "--port", 0]
    server = Server(words, tmp_path, "sesame", os.environ | {"SHOAL_API_KEY": "sesame"})
    try:
        server.wait_for_port()
        for wrong in ("", "sesame", "Bearer", "Bearer sesam", "Bearer sesame2", "Basic sesame"):
            for path, body in [
                (COMPLETIONS, SHORT),
                ("/tokenize", {}),
                ("/v1/models", None),
                ("/metrics", None),
            ]:
                status, content = server.call(path, body, {"Authorization": wrong})
                assert (status, json.loads(content)["error"]["code"]) == (401, "invalid_api_key")
        assert server.call("/health", headers={})[0] == server.call(COMPLETIONS, SHORT)[0] == 200
        os.kill(server.process.pid, signal.SIGUSR1)
        assert "sesame" not in server.ends_with(75).log
    finally:
        server.clean_up()


def test_bad_flags(molmo):
    for flags, message in [
        (["--port", molmo.port], "Address already in use"),
        (["--api-key", ""], "--api-key is empty"),
        (["--host", ""], "--host"),
        (["--max-body-size", "0"], "--max-body-size"),
        (["--top-p", "2"], "--top-p"),
    ]:
        assert (
            message
            in shoal("serve", "--model", GEMMA, *flags, ranks=1 + ("--port" in flags), exit_code=2).stderr
        )


def test_it_fetches_nothing_and_reads_no_file(molmo):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        for url in (f"http://127.0.0.1:{bait.getsockname()[1]}/a.png", str(IMAGE), f"file://{IMAGE}"):
            for path in (CHAT, "/tokenize"):
                for given in (url, {"url": url}):
                    body = {"messages": asking({"type": "image_url", "image_url": given})}
                    assert "must be a data URL" in molmo.refusal(path, body)["message"]
        assert not select.select([bait], [], [], 0)[0]
    assert molmo.refusal(COMPLETIONS, {"prompt": "a", "images": [str(IMAGE)]})["param"] == "images"


def png_claiming(width, height):
    content = bytearray(IMAGE.read_bytes())
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return image_part(bytes(content))


def test_stated_limits(molmo):
    for message, (path, body) in {
        "nested more than 128": (CHAT, "[" * 100_000),
        "2000000 values": (CHAT, '{"metadata":[' + "0," * 2_000_000 + "0]}"),
        "--max-image-pixels": (CHAT, {"messages": asking(png_claiming(60_000, 60_000))}),
        "98000000 pixels": (CHAT, {"messages": asking(*[png_claiming(7000, 7000)] * 2)}),
        "65 images": (CHAT, {"messages": asking(*[png_claiming(1, 1)] * 65)}),
        "bytes of text": ("/tokenize", {"prompt": "a" * (9 << 20)}),
        "stop holds": (COMPLETIONS, SHORT | {"stop": ["a"] * 20_000}),
        "2049 prompts": (COMPLETIONS, {"prompt": ["a"] * 2049}),
    }.items():
        assert message in molmo.refusal(path, body)["message"]
    assert len(molmo.refusal(CHAT, {"k" * 1_000_000: 1})["message"]) < 3000
    assert molmo.call("/health", headers={"X": "x" * 40_000})[0] == 431
    assert molmo.call(COMPLETIONS, SHORT, {"Content-Encoding": "gzip"})[0] == 415
    # Whether the client sends all before it reads, asks first, or does not say how much will come.
    assert "--max-body-size" in molmo.refusal(CHAT, b" " * (65 << 20), 413)["message"]
    with molmo.connect() as connection:
        connection.sendall(head_for(1 << 40, "Expect: 100-continue"))
        assert read_all(connection).startswith(b"HTTP/1.1 413")
    assert molmo.call(CHAT, iter([b" " * (1 << 20)] * 65))[0] == 413


def test_plain_http(molmo):
    body = json.dumps(SHORT).encode()
    with molmo.connect() as connection:
        connection.sendall(head_for(len(body), "Expect: 100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(
            body + b"HEAD /health?a=b HTTP/1.1\r\n\r\n" + head_for(len(body), "Connection: close") + body
        )
        answers = read_all(connection)
        assert answers.count(b"HTTP/1.1 200 OK") == 3 and b'"status"' not in answers
    with molmo.connect() as connection:
        body = json.dumps(SHORT | {"stream": True}).encode()
        connection.sendall(head_for(len(body)).replace(b"1.1", b"1.0") + body)
        assert events_in(read_all(connection).partition(b"\r\n\r\n")[2])
    with molmo.connect() as connection:
        connection.sendall(b"\x16\x03\x01 no HTTP at all\r\n\r\n")
        assert read_all(connection).startswith(b"HTTP/1.1 400")


def test_idle_and_slow_connections_time_out_but_a_long_answer_does_not(serve):
    server = serve(GEMMA, "--client-timeout", 1, "--max-connections", 4)
    patient = server.begin(COMPLETIONS, ENDLESS)
    with server.connect() as idle, server.connect() as slow_head, server.connect() as slow_body:
        slow_head.sendall(b"GET /health HTTP/1.1\r\nX: ")
        slow_body.sendall(head_for(1 << 20))
        assert "--max-connections" in server.refusal("/health", status=429)["message"]
        for connection in (slow_head, slow_body):
            with pytest.raises(ConnectionError):
                wait_for(lambda connection=connection: connection.sendall(b"x"))
        assert read_all(idle) == b""
    time.sleep(1)
    assert server.metric("num_requests_running") > 0 and not select.select([patient.sock], [], [], 0)[0]


def test_a_full_queue_refuses_and_clients_that_leave_free_their_pages(serve):
    server = serve(GEMMA, "--max-num-seqs", 2, "--max-queued-requests", 1, tp=2, pp=2)
    expected = server.json(COMPLETIONS, SHORT)["choices"]
    clients = [server.begin(COMPLETIONS, ENDLESS | {"stream": stream}) for stream in (True, False, True)]
    server.wait_for_metric("num_requests_waiting", lambda count: count > 2 * ENDLESS["n"])
    assert server.refusal(COMPLETIONS, SHORT, 429)["type"] == "rate_limit_error"
    assert server.metric("kv_cache_usage_perc") > 0 and server.json("/health")
    for client in clients:
        client.close()
    server.wait_for_metric("request_abandoned_total", lambda count: count == 3)
    server.wait_for_metric("kv_cache_pages_used", lambda count: count == 0)
    assert server.metric("num_requests_waiting") == 0
    assert server.json(COMPLETIONS, SHORT)["choices"] == expected
    server.wait_until(lambda: min(server.samples("rank_wait_seconds_total")) > 0)


def test_the_health_follows_the_ranks_and_a_lost_one_fails_open_requests(serve):
    server = serve(GEMMA, "--heartbeat-timeout", 6, pp=2)
    os.kill(server.ranks()[1], signal.SIGSTOP)
    server.wait_until(lambda: server.call("/health")[0] == 503)
    assert f"rank 1 on {HOST}" in server.refusal("/health", status=503)["message"]
    assert server.samples("rank_up") == [1, 0]
    os.kill(server.ranks()[1], signal.SIGCONT)
    server.wait_until(lambda: server.call("/health")[0] == 200)

    os.kill(server.ranks()[1], signal.SIGSTOP)
    whole, streamed = (server.begin(COMPLETIONS, SHORT | {"stream": stream}) for stream in (False, True))
    assert whole.getresponse().status == 503
    assert "lost a rank" in events_in(streamed.getresponse().read())[-1]["error"]["message"]
    assert "lost rank 1" in server.ends_with(75).log


def test_a_killed_rank_closes_the_connections(serve):
    server = serve(GEMMA, *QUICK_TO_GIVE_UP, tp=2)
    client = server.begin(COMPLETIONS, ENDLESS)
    server.wait_for_metric("num_requests_running", bool)
    os.kill(server.ranks()[1], signal.SIGKILL)
    with contextlib.suppress(ConnectionError):
        assert client.getresponse().status == 503
    server.ends_with(137)


def test_a_drain_finishes_what_is_open_and_takes_no_more(serve):
    server = serve(GEMMA, "--max-num-seqs", 2, pp=2)
    holder = server.begin(COMPLETIONS, ENDLESS)
    server.wait_for_metric("num_requests_running", bool)
    queued = server.begin(COMPLETIONS, SHORT | {"stream": True}).getresponse()
    os.kill(server.ranks()[1], signal.SIGUSR1)
    server.wait_until(lambda: server.call("/health")[0] == 503)
    assert "stopping" in server.refusal(COMPLETIONS, SHORT, 503)["message"]
    with server.connect():
        holder.close()
        assert events_in(queued.read())[-1]["choices"][0]["finish_reason"] == "length"
        assert server.ends_with(75).log.endswith("stopped by SIGUSR1\n")


def test_an_overdue_drain_fails_what_is_left(serve):
    server = serve(GEMMA, "--drain-timeout", 0.5)
    client = server.begin(COMPLETIONS, ENDLESS)
    server.wait_for_metric("num_requests_running", bool)
    os.kill(server.process.pid, signal.SIGUSR1)
    assert client.getresponse().status == 503
    server.ends_with(75)


def test_without_a_key_no_foreign_origin_or_host_is_answered(molmo):
    def status(path, **headers):
        return molmo.call(path, SHORT if path == COMPLETIONS else None, headers)[0]

    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    for path in (COMPLETIONS, "/v1/models", "/health"):
        for origin in ("https://other.example", "null", "http://localhost:1", f"{molmo.url}.other.example"):
            assert status(path, Origin=origin) == status(path, Origin=origin, **upgrade) == 403
        for host in ("other.example", "localhost.other.example", "203.0.113.5"):
            assert status(path, Host=host) == status(path, Host=host, Origin=f"http://{host}") == 403
        assert status(path, Origin=molmo.url) == 200
        assert [status(path, Host=host) for host in ("LOCALHOST:9000", "[::1]:80", "127.0.0.1")] == [200] * 3


@pytest.mark.parametrize("origins", ["https://ui.example/,http://b.example", '["https://ui.example"]', "*"])
def test_allowed_origins_open_the_server_to_their_pages(serve, origins):
    server = serve(GEMMA, "--allowed-origins", origins)
    page = {"Origin": "https://ui.example"}
    for body in (SHORT, SHORT | {"stream": True}):
        response = server.begin(COMPLETIONS, body, page | {"Host": "ui.example"}).getresponse()
        assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (200, page["Origin"])
    asking_first = http.client.HTTPConnection("127.0.0.1", server.port)
    asking_first.request("OPTIONS", CHAT, headers=page | {"Access-Control-Request-Headers": "content-type"})
    assert asking_first.getresponse().getheader("Access-Control-Allow-Headers") == "content-type"
    assert server.call("/health", headers={"Origin": "https://other.example"})[0] == (
        200 if origins == "*" else 403
    )


def test_with_a_key_any_name_will_do(serve):
    server = serve(GEMMA, "--api-key", "k", key="k")
    assert server.call("/v1/models", headers=server.headers | {"Host": "other.example"})[0] == 200


def test_no_chunk_with_choices_precedes_the_first_token(serve):
    server = serve(GEMMA, "--max-num-seqs", 1)
    blocking = server.begin(COMPLETIONS, ENDLESS)
    server.wait_for_metric("num_requests_running", lambda count: count == 1)
    waiting = server.begin(CHAT, {"messages": HELLO, "max_tokens": 2, "stream": True})
    response = waiting.getresponse()
    assert not select.select([waiting.sock], [], [], 0.5)[0]
    waiting.sock.setblocking(False)
    assert response.fp.peek(1) == b""
    waiting.sock.setblocking(True)
    blocking.close()
    assert events_in(response.read())[0]["choices"][0]["delta"]["role"] == "assistant"
