"""CogWAM's WebSocket, against the messages and the actions of its own code."""

import contextlib

import msgpack
import numpy as np
import pytest
from harness import COGWAM, DATA, GEMMA
from jobs import PATIENCE
from PIL import Image
from references import cases_of
from safetensors.numpy import load_file
from servers import COMPLETIONS, SHORT
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

KEY = "sesame"
TEXTS = ("semantic_decision", "semantic_memory_add", "semantic_current_subtask", "planner_text")


def to_wire(value):
    if isinstance(value, np.ndarray):
        return {
            b"__ndarray__": True,
            b"data": value.tobytes(),
            b"dtype": value.dtype.str,
            b"shape": value.shape,
        }
    return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}


def from_wire(fields):
    if b"__ndarray__" not in fields:
        return fields
    return np.frombuffer(fields[b"data"], fields[b"dtype"]).reshape(fields[b"shape"])


def pack(value):
    return msgpack.packb(value, default=to_wire)


def unpack(message):
    return msgpack.unpackb(message, object_hook=from_wire)


def recorded(name):
    return (DATA / f"cogwam/wire/{name}.msgpack").read_bytes()


REQUEST = unpack(recorded("request"))
[EXAMPLE] = REQUEST["examples"]


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(COGWAM, "--api-key", KEY, "--max-body-size", "8MiB", tp=2, key=KEY)


def open_socket(server, key=KEY):
    return connect(
        f"ws://127.0.0.1:{server.port}", additional_headers={"Authorization": f"Api-Key {key}"}, proxy=None
    )


@contextlib.contextmanager
def greeted(server):
    with open_socket(server) as socket:
        socket.recv(PATIENCE)
        yield socket


@pytest.fixture
def ask(server):
    with greeted(server) as socket:

        def ask_one(message):
            socket.send(message if isinstance(message, bytes) else pack(message))
            return unpack(socket.recv(PATIENCE))

        yield ask_one


def test_the_greeting_is_upstreams(server):
    with open_socket(server) as socket:
        greeting = unpack(socket.recv(PATIENCE))
    expected = unpack(recorded("handshake")) | {"ckpt_path": str(COGWAM), "mot_rtc_supported": False}
    assert greeting == {key: expected[key] for key in greeting}
    # The client reads none of these.
    assert all(
        key.startswith(("qwen", "artifact")) or key.endswith(("dino_tokens", "_source", "_config"))
        for key in expected.keys() - greeting.keys()
    )


def test_the_recorded_request_gets_the_recorded_completion(ask):
    completion, expected = ask(recorded("request")), unpack(recorded("response"))
    for key in ("actions", "normalized_actions"):
        ours, theirs = completion["data"].pop(key), expected["data"].pop(key)
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, atol=2e-5, rtol=0, strict=True)
    assert completion == expected


def test_every_case_in_order_though_sent_at_once(server):
    upstream, cases = load_file(DATA / "cogwam/expected.safetensors"), cases_of("cogwam")
    with greeted(server) as socket:
        for case in cases:
            example = {
                key: case[key]
                for key in ("semantic_memory", "cached_current_subtask", "semantic_cache_valid")
            }
            example |= {"lang": case["instruction"], "state": np.array([case["state"]])}
            example["image"] = [np.array(Image.open(DATA / "cogwam" / case["composite"]))]
            payload = {"examples": [example], "mot_inference_seed": np.int64(case["seed"])}
            if case["num_steps"]:
                payload |= {"num_inference_steps": case["num_steps"], "num_ddim_steps": 7}
            socket.send(pack({"type": "predict_action", "request_id": case["name"], "payload": payload}))
            socket.send(pack({"type": "ping", "request_id": -7}))
        assert socket.ping().wait(PATIENCE)
        for case in cases:
            completion = unpack(socket.recv(PATIENCE))
            assert completion["request_id"] == case["name"]
            assert [completion["data"][key] for key in TEXTS] == [[case[key]] for key in TEXTS]
            assert np.abs(completion["data"]["actions"][0] - upstream[case["name"] + ".actions"]).max() < 2e-5
            assert unpack(socket.recv(PATIENCE)) == {
                "status": "ok",
                "ok": True,
                "type": "ping",
                "request_id": -7,
            }


def test_a_batchs_robots_share_only_the_draw_of_noise(ask):
    other = EXAMPLE | {"state": EXAMPLE["state"] + 0.1}
    loose = EXAMPLE | {"image": EXAMPLE["image"][0] / np.float32(255), "state": EXAMPLE["state"].tolist()}
    first, second = (
        ask(REQUEST | {"examples": batch})["data"] for batch in ([EXAMPLE, EXAMPLE], [other, loose])
    )
    assert first["actions"].shape == (2, 25, 14) and first["semantic_decision"] == ["UPDATE"] * 2
    assert np.abs(first["actions"][0] - first["actions"][1]).max() > 0.01
    np.testing.assert_allclose(first["actions"][1], second["actions"][1], atol=2e-5)


def test_errors_leave_the_connection_open(ask):
    image = EXAMPLE["image"][0]
    changes = {
        "state must be 14": {"state": np.zeros(3)},
        "state is missing": {"state": None},
        "NaN": {"state": np.full(14, np.nan)},
        "one row": {"state": np.zeros((2, 7))},
        "lang is missing": {"lang": None},
        "one stitched image": {"image": [image] * 2},
        "[height, width, 3]": {"image": [image.T]},
        "within 0 and 1": {"image": [image.astype("f4")]},
        "dtype": {"image": [image.astype(">i2")]},
        "does not fit": {"image": [to_wire(image) | {b"shape": [1 << 40, 1 << 40, 3]}]},
        "NumPy array": {"image": ["/etc/hostname"]},
    }
    requests = {message: {"examples": [EXAMPLE | change]} for message, change in changes.items()}
    requests |= {
        "real-time chunking": {"prev_action_chunk_normalized": np.zeros(3)},
        "examples": {"examples": []},
    }
    requests |= {"new_embodiment": {"unnorm_key": "other"}, "num_ddim_steps": {"num_ddim_steps": 0}}
    for message, change in requests.items():
        completion = ask(REQUEST | change)
        assert message in completion.pop("error")["message"]
        assert completion == {
            "status": "error",
            "ok": False,
            "type": "inference_result",
            "request_id": "default",
        }
    assert [ask({"type": "reset"})[key] for key in ("ok", "type")] == [False, "unknown"]
    assert ask(REQUEST)["ok"]


@pytest.mark.parametrize(
    "message",
    [
        bytes(9 << 20),
        "text",
        b"",
        b"\xc1",
        pack([1]),
        pack({}) * 2,
        recorded("request")[:999],
        b"\x91" * 999,
        b"\xdd\xff\xff\xff\xff",
    ],
    ids=lambda message: repr(message[:4]),
)
def test_what_is_no_map_ends_the_connection(server, message):
    with greeted(server) as socket:
        socket.send(message)
        reason, code = ("--max-body-size", "1009") if len(message) > 8 << 20 else ("MessagePack", "1011")
        assert reason in socket.recv(PATIENCE)
        with pytest.raises(ConnectionClosedError, match=code):
            socket.recv(PATIENCE)


def test_a_robot_that_leaves_frees_its_pages(server):
    before = server.metric("request_abandoned_total")
    with greeted(server) as socket:
        socket.send(pack(REQUEST | {"examples": [EXAMPLE] * 20, "num_ddim_steps": 1000}))
        server.wait_for_metric("kv_cache_pages_used", bool)
    server.wait_for_metric("request_abandoned_total", lambda count: count == before + 1)
    server.wait_for_metric("kv_cache_pages_used", lambda count: count == 0)


def test_guards(server, serve):
    server.connect().close()
    with pytest.raises(InvalidStatus, match="401"), open_socket(server, "wrong"):
        pass
    with pytest.raises(InvalidStatus, match="400"), open_socket(serve(GEMMA)):
        pass
    assert "WebSocket" in server.refusal(COMPLETIONS, SHORT)["message"] and server.json("/health")
