"""Jobs across three hosts in network namespaces."""

import json
import os
import shutil
import signal

import pytest
from harness import BIN, GEMMA, MOLMO, SHOAL_RUN, only_line, report, shoal
from jobs import QUICK_TO_GIVE_UP, SERVING, long_requests
from nodes import NAMES
from references import assert_matches_upstream, requests_of

ALL = ["--hosts", "node1:2,node2:2,node3:2"]
CHECKING = ["--device", "cpu", "--precision", "f32", "--input", "-"]


@pytest.fixture
def launch(nodes, start):
    def run(*words, via=SHOAL_RUN, node="node1"):
        return start(*nodes.on(node), *via, *words, environment=nodes.environment)

    yield run
    for name in NAMES:
        shutil.rmtree(nodes.folder / name / "model", ignore_errors=True)


def check_molmo(job):
    job.send(requests_of("molmo"))
    assert_matches_upstream("molmo", job.finish().results)
    return job


@pytest.mark.parametrize(
    "layout", [[], ["--tp", 2, "--pp", 3], ["--tp", 3, "--pp", 1, "--interface", "10.77.0.0/24"]], ids=str
)
def test_three_nodes_give_the_references_results(launch, layout):
    check_molmo(launch(*ALL, "generate", "--model", MOLMO, *CHECKING, *layout))


def test_plain_mpirun_may_deal_ranks_round_the_nodes(launch):
    mpirun = [
        "mpirun",
        "--allow-run-as-root",
        "--bind-to",
        "none",
        "--map-by",
        "node",
        "--host",
        ALL[1],
        BIN / "shoal",
    ]
    flags = ["--model", MOLMO, "--tp", 2, "--pp", 3]
    check_molmo(launch("generate", *flags, *CHECKING, via=mpirun))
    ranks = json.loads(launch("plan", *flags, "--device", "cpu", "--json", via=mpirun).finish().output)[
        "ranks"
    ]
    assert [(rank["node"], rank["stage"]) for rank in ranks] == 2 * [("node1", 0), ("node2", 1), ("node3", 2)]


def test_nodes_need_only_their_own_pre_split_files(nodes, launch, tmp_path):
    shoal("convert", "--model", MOLMO, "--tp", 2, "--pp", 3, "--output", tmp_path / "split")
    for number, name in enumerate(NAMES):
        others = [f"rank-0000{rank}-*" for rank in range(6) if rank // 2 != number]
        unneeded = shutil.ignore_patterns(*others, *(["tokenizer*"] if number else []))
        shutil.copytree(tmp_path / "split", nodes.folder / name / "model", ignore=unneeded)
    flags = ["--model", nodes.local / "model"]
    check_molmo(launch(*ALL, "generate", *flags, *CHECKING))

    (nodes.folder / "node3/model/rank-00005-of-00006.safetensors").unlink()
    line = only_line(launch(*ALL, "generate", *flags, *CHECKING).finish(2).log)
    assert "rank 5 on node3" in line and "rank-00005-of-00006.safetensors" in line
    doctor = json.loads(launch(*ALL, "doctor", "--device", "cpu", *flags, "--json").finish(1).output)
    assert [rank["model_readable"] for rank in doctor["ranks"]] == 5 * [True] + [False]


def test_a_node_with_other_weights_is_named(nodes, launch):
    for name in NAMES:
        shoal(
            "synth",
            "--model",
            GEMMA,
            "--seed",
            int(name == "node2"),
            "--output",
            nodes.folder / name / "model",
        )
    log = launch(*ALL, "generate", "--model", nodes.local / "model", *CHECKING).finish(2).log
    assert "rank 2 on node2 and rank 0 on node1 differ in model.safetensors" in log


def test_an_interface_that_cannot_work_is_refused(launch):
    mpirun = ["mpirun", "--allow-run-as-root", "--host", "node1,node2", BIN / "shoal"]
    assert (
        "there are: lo (127.0.0.1), eth0 (10.77.0.1)"
        in launch(*SERVING, "--interface", "ib0", via=mpirun).finish(2).log
    )
    assert "cannot reach lo" in launch(*SERVING, "--interface", "lo", via=mpirun).finish(2).log


def test_the_doctor_finds_the_slow_link_and_plan_reads_its_file(nodes, launch, tmp_path):
    with nodes.slowed("node3", "40mbit"):
        flags = ["--device", "cpu", "--json", "--write-cluster", tmp_path / "ours.toml"]
        found = json.loads(launch("--hosts", "node1:2,node2,node3", "doctor", *flags).finish().output)
    assert [rank["interface"] for rank in found["ranks"]] == [f"eth0 (10.77.0.{n})" for n in (1, 1, 2, 3)]
    rates = {(link["from"], link["to"]): link["gb_per_s"] for link in found["links"]}
    # Only one way of a round trip is slowed, to 0.005 GB/s.
    assert {pair for pair, rate in rates.items() if rate < 0.012} == {(0, 3), (2, 3)}
    assert set(rates) == {(0, 1), (0, 2), (0, 3), (2, 3)}
    plan = report("plan", "--model", MOLMO, "--cluster", tmp_path / "ours.toml")
    assert [rank["node"] for rank in plan["ranks"]] == ["node1", "node1", "node2", "node3"]


def start_busy(launch, hosts=ALL[1], **where):
    job = launch("--hosts", hosts, *SERVING, *QUICK_TO_GIVE_UP, "--tp", 2, "--pp", 3, **where).ask()
    job.send(long_requests(64))
    return job


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize(("rank", "host"), [(0, "node1"), (3, "node2")])
def test_a_lost_rank_ends_the_job(launch, how, rank, host):
    job = start_busy(launch)
    os.kill(job.ranks()[rank], how)
    assert f"rank {rank} on {host}" in job.ends_with(75).log.splitlines()[-1]


@pytest.mark.parametrize(
    ("launching", "cut", "named"),
    [
        ("node1", "node2", "lost ranks 2-5 on node2"),
        ("node3", "node1", "lost rank 0 on node1"),
        ("node1", "node1", "rank 0 on node1 is cut off"),
    ],
)
def test_a_cut_link_ends_the_ranks_on_both_sides(nodes, launch, launching, cut, named):
    job = start_busy(launch, "node1:2,node2:4", node=launching)
    with nodes.cut_off(cut):
        assert named in job.ends_with(75).log.splitlines()[-1]


def test_a_rank_that_never_starts_is_named(launch, tmp_path):
    wrapper = tmp_path / "late"
    wrapper.write_text(f'#!/bin/sh\n[ "$PMIX_RANK" != 3 ] || exec sleep 600\nexec {BIN}/shoal "$@"\n')
    wrapper.chmod(0o755)
    job = launch(*ALL, "--shoal", wrapper, *SERVING, "--start-timeout", 6)
    assert "error: rank 3 on node2 did not start within 6 s" in job.ends_with(75).log.splitlines()[-1]
