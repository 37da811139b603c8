"""Files of flags and of clusters, what `plan` and `doctor` make of them, and runs on planned layouts."""

import json
import os
import tomllib
from xml.etree import ElementTree

import numpy as np
import pytest
from harness import (
    DATA,
    GEMMA,
    GREEDY,
    IMAGE,
    MOLMO,
    ROOT,
    as_lines,
    from_lines,
    generate,
    only_line,
    report,
    shoal,
)
from references import assert_matches_upstream, awkward_molmo, requests_of

MOLMO_72B = DATA / "full-size/molmo"
CLUSTERS = ROOT / "configs/clusters"
SHIPPED = sorted((ROOT / "configs").rglob("*.toml"))


@pytest.fixture
def toml(tmp_path):
    def write(text):
        (tmp_path / "my.toml").write_text(text)
        return tmp_path / "my.toml"

    return write


def settings(*words):
    return json.loads(shoal(*words, "--show-settings").stdout)


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.name)
def test_every_shipped_file_loads(file):
    contents = tomllib.loads(file.read_text())
    if file.parent == CLUSTERS:
        plan = report("plan", "--model", MOLMO_72B, "--cluster", file)
        ranks = sum(
            node.get("count", 1) * node.get("ranks", len(node["memory"])) for node in contents["nodes"]
        )
        assert len(plan["ranks"]) == ranks == plan["tp"] * plan["pp"] * plan["dp"]
        assert plan["tensor_groups_inside_nodes"]
    elif file.parent.name == "tasks":
        found = settings("eval", "--config", file, "--model", MOLMO_72B, "--data", "in", "--output", "out")
        flags = contents["eval"] | contents["eval"].get("molmo", {})
        [key] = {"prompt_template", "doc_to_text"} & set(flags)
        assert found[key.replace("_", "-")] == [flags[key]]
    elif file.parent.name == "suites":
        found = settings(
            "eval",
            "--suite",
            file,
            "--model",
            MOLMO_72B,
            "--output",
            "out",
            "--task",
            contents["tasks"][-1]["name"],
        )
        assert found["metric"] == [contents["tasks"][-1]["metric"]]
    else:
        found = settings("generate", "--config", file, "--model", MOLMO_72B)
        assert found["max-tokens"] == [str(contents["generate"]["max_tokens"])]
        assert report("plan", "--config", file, "--model", MOLMO_72B)["ranks"]


def test_the_command_line_beats_a_commands_table_which_beats_the_top(toml):
    file = toml(
        f'model = "{GEMMA}"\nmax_tokens = 9\ntop-k = 3\nranks = 5\nstop = ["a", "b"]\n'
        "raw = true\nignore_eos = true\n"
        'temperature = 0.0\n[generate]\nmax_tokens = 4\ninput = "absent.jsonl"\n[plan]\nranks = 2'
    )
    found = settings("generate", "--config", file, "--top-k", 7)
    assert (found["max-tokens"], found["top-k"], found["stop"]) == (["4"], ["7"], ["a", "b"])
    assert len(report("plan", "--config", file)["ranks"]) == 2
    flags = ["generate", "--config", file, "--prompt", "Hi", "--stop", "never", "--return-prompt-ids"]
    raw, formatted = report(*flags), report(*flags, "--raw=false")
    assert len(raw["token_ids"]) == 4
    assert len(raw["prompt_token_ids"]) < len(formatted["prompt_token_ids"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nmax_tokns = 3", "my.toml:2: unknown key 'max_tokns'; did you mean 'max_tokens'?"),
        ("[plan]\nrank = 3", "my.toml:2: unknown key 'rank'; did you mean 'ranks'?"),
        ("[genrate]\ntp = 1", "did you mean 'generate'?"),
        ("tp = 0", "my.toml:1: --tp must be from 1"),
        ("tp = [1, 2]", "tp takes one value"),
        ("raw = 'no'", "raw must be true or false"),
        ("seed = true", "seed needs a value"),
        ("top_k = 1\ntop-k = 2", "given twice"),
        ("tp = ", "my.toml:1:6: not valid TOML"),
        ("format_version = 2", "needs a newer Shoal"),
        ("[[nodes]]\nranks = 2", "give this file to --cluster"),
    ],
)
def test_a_bad_file_of_flags_gets_one_line(toml, text, message):
    line = only_line(shoal("generate", "--model", GEMMA, "--config", toml(text), exit_code=2).stderr)
    assert message in line


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[nodes]]\nmemroy = '1GB'", "my.toml:3: unknown key 'memroy'; did you mean 'memory'?"),
        ("[[nodes]]\nmemory = '1GB'\n[links.between_node]", "did you mean 'between_nodes'?"),
        ("[[nodes]]\nranks = 2", "my.toml:2: nodes lacks the key 'memory'"),
        ("[[nodes]]\nmemory = 24", "must be a size in quotes"),
        ("[[nodes]]\nmemory = 'big'", "my.toml:3: 'big' is not a size"),
        ("[[nodes]]\nranks = 3\nmemory = ['1GB', '2GB']", "lists 2 values, but the node has 3 ranks"),
        ("[[nodes]]\nmemory = '1GB'\ncount = 60000\nranks = 60000", "over 65536 ranks"),
        ("[[nodes]]\nmemory = '1GB'\nteraflops = nan", "teraflops must be a number above 0"),
        ("nodes = []", "nodes is empty"),
    ],
)
def test_a_bad_cluster_file_gets_one_line(toml, text, message):
    file = toml("device = 'cuda'\n" + text)
    line = only_line(shoal("plan", "--model", GEMMA, "--cluster", file, exit_code=2).stderr)
    assert message in line


def test_a_shallow_models_stages_get_equal_work_unless_memory_forbids(tmp_path):
    config = json.loads((MOLMO_72B / "config.json").read_text())
    sizes = {"num_hidden_layers": 4, "embedding_size": 1024, "vocab_size": 1024}
    (tmp_path / "config.json").write_text(json.dumps(config | sizes))
    flags = ["plan", "--model", tmp_path, "--pp", 2]
    assert [rank["layers"]["end"] for rank in report(*flags)["ranks"]] == [2, 4]
    assert [rank["layers"]["end"] for rank in report(*flags, "--memory", "2GiB")["ranks"]] == [1, 4]


def test_alternatives_are_ranked_and_called_predictions():
    flags = ["plan", "--model", MOLMO_72B, "--cluster", CLUSTERS / "8xh100.toml"]
    assert "Predicted speeds, not measured" in shoal(*flags).stdout
    plan = report(*flags, "--optimize", "throughput")
    rates = [it["predicted"]["full_load_tokens_per_second"] for it in plan["alternatives"]]
    assert len(rates) == 10 and rates == sorted(rates, reverse=True)
    assert (plan["dp"], report(*flags)["tp"]) == (8, 8)


@pytest.mark.parametrize("ranks", [1021, 1024])
def test_a_thousand_ranks_are_planned(ranks):
    plan = report(
        "plan",
        "--model",
        MOLMO_72B,
        "--device",
        "cuda",
        "--ranks",
        ranks,
        "--nodes",
        128,
        "--memory",
        "24GiB",
    )
    assert [rank["rank"] for rank in plan["ranks"]] == list(range(ranks))
    assert ranks == 1021 or (plan["tp"], plan["tensor_groups_inside_nodes"]) == (8, True)


def test_the_drawing_keeps_names_as_text(toml, tmp_path):
    name = "<script>&é\"'"
    flags = [
        "plan",
        "--model",
        MOLMO_72B,
        "--cluster",
        toml(f"device = 'cuda'\n[[nodes]]\nname = {json.dumps(name)}\nmemory = ['48GiB', '16GiB']"),
    ]
    shoal(*flags, "--svg", tmp_path / "plan.svg")
    assert shoal(*flags, "--svg").stdout == (tmp_path / "plan.svg").read_text()
    texts = [element.text for element in ElementTree.parse(tmp_path / "plan.svg").iter()]
    assert f"rank 0 on {name}: layers 0-79, heads 0-47" in texts


def run_references(family, *flags, **launch):
    flags = ["--model", DATA / family / "model", "--input", "-", "--precision", "f32", *flags]
    done = shoal("generate", *flags, stdin=as_lines(requests_of(family)), **launch)
    assert_matches_upstream(family, from_lines(done.stdout))
    return done.stderr


@pytest.mark.parametrize(("tp", "pp"), [(1, 1), (2, 1), (1, 2)])
def test_replicas_give_the_references_results(tp, pp):
    assert f"tp {tp}, pp {pp}, dp 2" in run_references("molmo", "--tp", tp, "--pp", pp, ranks=2 * tp * pp)


@pytest.mark.parametrize(("family", "layout"), [("molmo", "--tp"), ("gemma3", "--tp"), ("gemma3", "--pp")])
def test_unequal_gpus_get_unequal_shares_and_the_same_results(monkeypatch, tmp_path, family, layout):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("SHOAL_EMULATED_GPUS", "1GiB,3GiB")
    flags = ["--device", "cuda", layout, 2, "--rank-stats", tmp_path / "stats.json"]
    run_references(family, *flags, ranks=2, program="shoal-cuda-emulated")
    small, large = json.loads((tmp_path / "stats.json").read_text())["ranks"]
    assert large["planned_weight_bytes"] > 1.1 * small["planned_weight_bytes"]


@pytest.mark.parametrize("cores", [[1, 500], [500, 1], [300, 1, 200]], ids=str)
def test_a_rank_may_get_no_share_of_most_matrices(toml, tmp_path, cores):
    file = toml(f"device = 'cpu'\n[[nodes]]\nranks = {len(cores)}\nmemory = '8GiB'\ncores = {cores}")
    model = awkward_molmo(tmp_path)
    shoal("convert", "--model", model, "--cluster", file, "--tp", len(cores), "--output", tmp_path / "split")
    requests = [{"prompt": "Look.", "images": [str(IMAGE)], "max_tokens": 3, "top_logprobs": 3, **GREEDY}]
    [split], [whole] = generate(tmp_path / "split", requests, tp=len(cores)), generate(model, requests)
    np.testing.assert_allclose(split["top_logprobs"], whole["top_logprobs"], atol=1e-4)


def test_the_doctor_warns_of_a_rank_on_one_core():
    if len(cpus := os.sched_getaffinity(0)) < 2:
        pytest.skip("one CPU is all there is")
    pin = ["sh", "-c", f'[ $PMIX_RANK = 0 ] || exec taskset -c {min(cpus)} "$@"; exec "$@"', "sh"]
    done = shoal("doctor", "--device", "cpu", "--model", MOLMO, ranks=2, wrapper=pin)
    assert done.stdout.count("readable") == 2 and "MPI" in done.stdout
    [warning] = [line for line in done.stderr.splitlines() if "pinned to one core" in line]
    assert "warning: rank 1 on " in warning


def test_the_doctor_times_nccl_and_warns_of_hidden_gpus(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def examine(*wrapper):
        flags = ["--json", "--write-cluster", tmp_path / "ours.toml"]
        return json.loads(
            shoal("doctor", *flags, ranks=2, wrapper=wrapper, program="shoal-cuda-emulated").stdout
        )

    found = examine()
    [link] = found["links"]
    assert link["transport"] == "NCCL" and link["latency_us"] > 0 and link["gb_per_s"] > 0
    assert not any("hidden" in warning for warning in found["warnings"])
    assert (
        report("plan", "--model", MOLMO_72B, "--cluster", tmp_path / "ours.toml")["max_num_batched_tokens"]
        == 2048
    )
    found = examine("sh", "-c", 'CUDA_VISIBLE_DEVICES=$PMIX_RANK exec "$@"', "sh")
    assert any("peer GPUs are hidden" in warning for warning in found["warnings"])
