"""`shoal chat`, from a pipe and at a terminal."""

import os
import pty
import select
import shutil
import subprocess

import pytest
from harness import BIN, IMAGE, QWEN, generate, shoal
from jobs import PATIENCE, marked_processes, wait_for
from replies import CHATML, byte_tokenizer, chat_model

CHATTING = ["chat", QWEN, "--device", "cpu", "--precision", "f32", "--threads", 1, "--temperature", 0]
WORDS = {"guided_regex": "[a-z]{12}", "temperature": 0}


def test_a_conversation_with_images_on_any_layout(tmp_path):
    image = shutil.copy(IMAGE, tmp_path / "my hall.png")
    system = {"role": "system", "content": "Be brief."}
    first = [system, {"role": "user", "content": "What is\nthis?", "images": [str(image)]}]
    [answer] = generate(QWEN, [{"messages": first} | WORDS])
    second = [*first, {"role": "assistant", "content": answer["text"]}, {"role": "user", "content": "Why?"}]
    later = generate(QWEN, [{"messages": it} | WORDS for it in (second, [system, second[-1]])])
    typed = f"/image '{image}'\nWhat is\\\nthis?\n\n/image absent.png\nWhy?\r\n/clear\nWhy?\n/exit\nUnread\n"
    flags = ["--system", "Be brief.", "--guided-regex", WORDS["guided_regex"]]
    for layout, ranks in [([], 1), (["--tp", 2, "--pp", 2], 4), (["--tensor-parallel-size", 2], 1)]:
        done = shoal(*CHATTING, *flags, *layout, ranks=ranks, stdin=typed, exit_code=1)
        assert done.stdout.splitlines() == [it["text"] for it in (answer, *later)]
        assert "absent.png" in done.stderr


def test_thinking_goes_to_the_log(tmp_path):
    tokenizer = byte_tokenizer(ordinary=["<think>", "</think>"])
    model = chat_model(tmp_path, tokenizer, CHATML, says="<think>Hm.\nSo.</think>Yes")
    for done in (shoal("chat", model, stdin="Hi\n"), shoal("generate", model, "--prompt", "Hi")):
        assert done.stdout == "Yes\n" and "thinking: Hm.\nshoal: thinking: So.\n" in done.stderr


@pytest.mark.parametrize("ranks", [1, 2])
def test_ctrl_c_stops_an_answer_and_ctrl_d_leaves(ranks):
    keyboard, terminal = pty.openpty()
    words = ["setsid", "--ctty", BIN / "shoal", *CHATTING, "--tp", ranks, "--guided-regex", "(ab)+c{9000}"]
    mark = f"chat-{os.getpid()}"
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = subprocess.Popen(list(map(str, words)), env=os.environ | {"SHOAL_TEST_MARK": mark}, **streams)

    def see(text):
        screen = b""
        while text not in screen:
            assert select.select([keyboard], [], [], PATIENCE)[0], screen
            screen += os.read(keyboard, 1)
        return screen

    try:
        see(b"type a message")
        for _ in range(2):
            os.write(keyboard, b"Hi\n")
            see(b"ab")
            os.write(keyboard, b"\x03")
            assert b"length limit" not in see(b"\n> ")
        os.write(keyboard, b"\x04")
        assert process.wait(PATIENCE) == 0
        wait_for(lambda: not marked_processes(mark))
    finally:
        process.kill()
        os.close(keyboard)
        os.close(terminal)
